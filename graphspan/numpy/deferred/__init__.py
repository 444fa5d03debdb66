"""Recording what Arrays are asked to do, and running it in batches, each as one step."""
