"""What a user runs on a machine that has only a target and the token. Prints JSON.

remote_client.py train|look TARGET EXAMPLES_FOLDER
"""

import json
import sys

import numpy as np

import graphspan as gs


def main(action, target, examples):
    sys.path.append(examples)
    import train_digits as digits

    pixels, labels = digits.load_digits(return_X_y=True)
    pixels, held_out = (pixels / 16).astype(np.float32), np.arange(len(labels)) % 5 == 0
    gs.config.experimental_connect_to_cluster(target)
    found = {"devices": [device.name for device in gs.config.list_logical_devices()]}
    model = digits.build_model()
    config = gs.ConfigProto(graph_options=gs.GraphOptions(enable_bfloat16_sendrecv=True))
    with gs.Session(config=config) as session:
        if action == "train":
            session.run(gs.global_variables_initializer())
            random = np.random.default_rng(0)
            for _ in range(300):
                rows = random.choice(np.flatnonzero(~held_out), [digits.WORKERS, 64])
                feeds = dict(zip(model.pixels, pixels[rows], strict=True))
                feeds |= dict(zip(model.labels, labels[rows], strict=True))
                session.run(model.train, feeds)
            timeline = digits.trace(session, model.train, feeds)
            found["traced_tasks"] = sorted({span.task for span in timeline.spans})
            found["transfers"] = [transfer._asdict() for transfer in timeline.transfers]
        predictions = session.run(model.predictions, {model.pixels[0]: pixels[held_out]})
        found["accuracy"] = float(np.mean(predictions == labels[held_out]))
        found["weights"] = [float(v.sum()) for v in session.run(gs.trainable_variables())]
    print(json.dumps(found | {"imported_ray": "ray" in sys.modules}))


if __name__ == "__main__":
    main(*sys.argv[1:])
