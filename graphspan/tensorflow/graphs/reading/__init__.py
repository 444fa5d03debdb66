"""From TensorFlow's files to plain nodes: parsed, checked and ordered. Nothing here builds."""
