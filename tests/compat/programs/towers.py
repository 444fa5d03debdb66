"""An image classifier on two towers, fed by queues from files of fixed-length records."""

import graphspan.compat.v1 as tf

SIDE, CROP, CLASSES, BATCH = 8, 6, 4, 8


def inputs(files):
    reader = tf.FixedLengthRecordReader(record_bytes=1 + 3 * SIDE * SIDE)
    _, record = reader.read(tf.train.string_input_producer(files))
    values = tf.decode_raw(record, tf.uint8)
    label = tf.cast(tf.strided_slice(values, [0], [1]), tf.int32)
    label.set_shape([1])
    image = tf.cast(tf.transpose(tf.reshape(values[1:], [3, SIDE, SIDE]), [1, 2, 0]), tf.float32)
    image = tf.image.random_flip_left_right(tf.random_crop(image, [CROP, CROP, 3]))
    image = tf.image.random_contrast(tf.image.random_brightness(image, 63), 0.2, 1.8)
    example = [tf.image.per_image_standardization(image), label]
    images, labels = tf.train.shuffle_batch(example, BATCH, 60, min_after_dequeue=30, num_threads=4)
    tf.summary.image("images", images)
    return images, tf.reshape(labels, [BATCH])


def weight(name, shape):
    with tf.device("/cpu:0"):
        variable = tf.get_variable(name, shape, initializer=tf.truncated_normal_initializer(0, 0.1))
    tf.add_to_collection("losses", tf.multiply(tf.nn.l2_loss(variable), 1e-4))
    return variable


def tower_loss(scope, images, labels):
    hidden = tf.nn.relu(tf.nn.conv2d(images, weight("filters", [3, 3, 3, 8]), [1] * 4, "SAME"))
    tf.summary.scalar("sparsity", tf.nn.zero_fraction(hidden))
    hidden = tf.nn.lrn(tf.nn.max_pool(hidden, [1, 3, 3, 1], [1, 2, 2, 1], "SAME"), 4, alpha=1e-4)
    flat = tf.reshape(hidden, [BATCH, -1])
    logits = tf.matmul(flat, weight("classes", [flat.get_shape()[1].value, CLASSES]))
    entropy = tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    tf.add_to_collection("losses", tf.reduce_mean(entropy))
    return tf.add_n(tf.get_collection("losses", scope))


def train(files, folder, target=""):
    """Returns the loss of each step."""
    with tf.Graph().as_default(), tf.device("/cpu:0"):
        step = tf.contrib.framework.get_or_create_global_step()
        optimizer = tf.train.GradientDescentOptimizer(
            tf.train.exponential_decay(0.1, step, 99, 0.5)
        )
        ready = tf.contrib.slim.prefetch_queue.prefetch_queue(inputs(files), capacity=4)
        towers = []
        with tf.variable_scope(tf.get_variable_scope()):
            for index in range(2):
                with tf.device(f"/gpu:{index}"), tf.name_scope(f"tower_{index}") as scope:
                    loss = tower_loss(scope, *ready.dequeue())
                    tf.get_variable_scope().reuse_variables()
                    towers.append(optimizer.compute_gradients(loss))
        means = [((a + b) / 2, variable) for (a, variable), (b, _) in zip(*towers, strict=True)]
        averages = tf.train.ExponentialMovingAverage(0.99, step)
        update = tf.group(
            optimizer.apply_gradients(means, step), averages.apply(tf.trainable_variables())
        )
        saver, summaries = tf.train.Saver(), tf.summary.merge_all()
        config = tf.ConfigProto(allow_soft_placement=True, isolate_session_state=True)
        with tf.Session(target, config=config) as sess:
            sess.run(tf.global_variables_initializer())
            tf.train.start_queue_runners(sess=sess)
            losses = [sess.run([update, loss])[1] for _ in range(25)]
            with tf.summary.FileWriter(folder, sess.graph) as writer:
                writer.add_summary(sess.run(summaries), 0)
            saver.save(sess, f"{folder}/model.ckpt", global_step=step)
        return losses
