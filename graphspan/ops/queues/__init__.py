"""The ops of queues and readers, and what they keep on a task. `graphspan.queue` builds them."""
