"""Both ways to import, the errors for absent names, and a script's scaffolding."""

import functools
import subprocess
import sys
import warnings

import pytest
from support.manual import ROOT

import graphspan as gs
import graphspan.compat.v1 as tf
from graphspan import _version
from graphspan._absent import ABSENT

PAGE = ROOT / "docs" / "guides" / "porting.md"

SCRIPT = '''"""Trains a model."""
import graphspan.compat.v1 as tf
tf.disable_v2_behavior()
tf.flags.DEFINE_integer("steps", 1, "how long to train")
tf.flags.DEFINE_string("log_dir", None, "")
tf.flags.mark_flag_as_required("log_dir")

def main(_):
    tf.logging.info("quiet")
    tf.logging.set_verbosity(tf.logging.INFO)
    tf.logging.info("%d steps", tf.flags.FLAGS.steps)

tf.app.run()
'''


def test_only_compat_v1_gives_tensorflows_version():
    assert tf.VERSION == tf.__version__ == "1.15.0"
    assert gs.VERSION == gs.__version__ == _version.VERSION


def test_compat_v1_has_every_name():
    names = {}
    exec("from graphspan.compat.v1 import *", names)
    assert [name for name in gs.__all__ if names[name] is not getattr(gs, name)] == ["VERSION"]
    assert tf.compat.v1 is tf
    assert "Session" in dir(tf)


@pytest.mark.parametrize("module", [gs, tf])
def test_an_absent_name_says_what_to_do(module):
    for path, advice in ABSENT.items():
        *parents, name = path.split(".")
        parent = functools.reduce(getattr, parents, module)
        parent = parent.range(1) if parent is gs.data.Dataset else parent
        assert not hasattr(parent, name), path
        with pytest.raises(AttributeError, match=r"docs/guides/porting\.md") as caught:
            getattr(parent, name)
        assert advice in str(caught.value)


def test_any_other_missing_name_points_to_the_page_too():
    assert PAGE.exists()
    for module in (
        gs,
        gs.nn,
        gs.math,
        gs.linalg,
        gs.layers,
        gs.losses,
        gs.train,
        gs.metrics,
        gs.gfile,
        gs.logging,
        gs.app,
        gs.data.experimental,
        gs.dtypes,
        gs.nest,
    ):
        with pytest.raises(AttributeError, match=r"no attribute 'unheard_of'.*porting\.md"):
            _ = module.unheard_of


@pytest.mark.parametrize(
    "statement",
    [
        "import graphspan.contrib.seq2seq",
        "from graphspan import keras",
        "from graphspan.compat.v1 import keras",
        "from graphspan.examples.tutorials.mnist import input_data",
    ],
)
def test_importing_an_absent_module_names_it(statement):
    with pytest.raises(ImportError, match=r"contrib|keras|examples"):
        exec(statement)


def test_importing_graphspan_leaves_the_import_system_alone():
    assert not [finder for finder in sys.meta_path if finder.__module__.startswith("graphspan")]


@pytest.mark.parametrize(
    ("arguments", "code", "output"),
    [
        (["--steps=3", "--log_dir=x"], 0, "INFO:graphspan:3 steps\n"),
        (["--help"], 0, "how long to train"),
        (["--steps=many", "--log_dir=x"], 1, "--steps=many"),
        ([], 1, "--log_dir must have a value"),
    ],
)
def test_a_script_reads_its_flags(tmp_path, arguments, code, output):
    (script := tmp_path / "train.py").write_text(SCRIPT)
    result = subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True)
    text = result.stdout + result.stderr
    assert (result.returncode, output in text) == (code, True), text
    assert "Traceback" not in text
    assert "quiet" not in text


def test_gfile_says_that_it_has_no_remote_files():
    with pytest.raises(gs.errors.UnimplementedError, match="only local files"):
        gs.gfile.Exists("unknown://bucket/file")


def test_logging_can_skip_calls(caplog):
    for n in range(5):
        tf.logging.log_every_n(tf.logging.ERROR, "every %d", 3, n)
        tf.logging.log_first_n(tf.logging.ERROR, "first %d", 1, n)
        tf.logging.log_if(tf.logging.ERROR, "if %d", n == 4, n)
    assert caplog.messages == ["every 0", "first 0", "every 3", "if 4"]


def test_print_on_a_task_reaches_the_client(cluster, fresh_graph, capsys):
    with tf.device("/job:ps"):
        printed = tf.Print(1, [tf.range(2)], "seen: ")
    with tf.Session(cluster.target) as session:
        assert session.run(printed) == 1
    assert "seen: [0 1]" in capsys.readouterr().err


def test_programs_can_reach_the_plain_session_of_a_monitored_one(fresh_graph, tmp_path):
    tf.Variable([1.0], name="v")
    saver = tf.train.Saver()
    with tf.train.MonitoredTrainingSession() as session:
        path = saver.save(session._tf_sess(), tmp_path / "model")
    assert tf.train.load_checkpoint(path).debug_string() == b"v (float32) [1]\n"


def test_a_saver_says_that_it_exports_no_meta_graph():
    with pytest.raises(AttributeError, match=r"export_meta_graph.*porting\.md"):
        tf.train.Saver(defer_build=True).export_meta_graph("model.meta")


def test_the_boilerplate_for_tables_and_queues_does_nothing(fresh_graph):
    tables = tf.tables_initializer()
    assert (tables.name, tables.type, tables.control_inputs) == ("init_all_tables", "NoOp", [])
    with pytest.raises(ValueError, match="needs a session"):
        tf.train.start_queue_runners()
    with pytest.raises(TypeError, match="must be a Session"):
        tf.train.start_queue_runners(tf.train.Coordinator())
    with tf.Session() as session:
        assert session.run([tables, tf.initialize_all_tables()]) == [None, None]
        assert tf.train.start_queue_runners(coord=tf.train.Coordinator()) == []
    with tf.train.MonitoredSession() as session:
        assert tf.train.start_queue_runners(session) == []


def test_a_monitored_session_runs_the_table_initializers(fresh_graph):
    iterator = tf.data.Dataset.range(3, 5).make_initializable_iterator()
    tf.add_to_collection(tf.GraphKeys.TABLE_INITIALIZERS, iterator.initializer)
    element = iterator.get_next()
    with tf.train.MonitoredSession() as session:
        assert session.run(element) == 3


def test_a_queue_runner_in_the_collection_is_started(fresh_graph):
    weight, step = tf.Variable(4.0), tf.train.get_or_create_global_step()
    optimizer = tf.train.SyncReplicasOptimizer(tf.train.GradientDescentOptimizer(1.0), 1)
    train = optimizer.minimize(weight * 1, step)
    tf.add_to_collection(tf.GraphKeys.QUEUE_RUNNERS, optimizer.get_chief_queue_runner())
    coord = tf.train.Coordinator()
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        session.run(optimizer.chief_init_op)
        threads = tf.train.start_queue_runners(session, coord)
        session.run(train, options=tf.RunOptions(timeout_in_ms=60_000))
        assert session.run([weight, step]) == [3, 1]
        coord.request_stop()
        coord.join(threads)


def test_a_warning_names_the_users_line_in_each_file(fresh_graph):
    source = "gs.nn.moments([1.0], [0], 0.0)\ngs.train.Saver(allow_empty=True, filename='a')"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        warnings.simplefilter("ignore", ResourceWarning)  # From what earlier tests dropped.
        for file in ("a.py", "b.py"):
            code, names = compile(source, file, "exec"), {"gs": gs, "__name__": "__main__"}
            exec(code, names)
            exec(code, names)
    assert [(w.filename, w.lineno) for w in caught] == [
        (file, line) for file in ("a.py", "b.py") for line in (1, 2)
    ]


def test_gfile_reads_text_without_its_bom(tmp_path):
    (tmp_path / "words").write_text("the\n", "utf-8-sig")
    with tf.gfile.GFile(tmp_path / "words") as file:
        assert file.read() == "the\n"
