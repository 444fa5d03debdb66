"""Training: optimizers, checkpoints, monitored sessions, and replicas on parameter servers."""

from typing import TYPE_CHECKING

from graphspan._absent import explainer
from graphspan.train.coordinator import Coordinator, LooperThread
from graphspan.train.global_steps import (
    create_global_step,
    get_global_step,
    get_or_create_global_step,
    global_step,
)
from graphspan.train.hooks.checkpoint_hook import CheckpointSaverHook, CheckpointSaverListener
from graphspan.train.hooks.control_hooks import (
    FeedFnHook,
    FinalOpsHook,
    GlobalStepWaiterHook,
    NanLossDuringTrainingError,
    NanTensorHook,
    StopAtStepHook,
)
from graphspan.train.hooks.logging_hooks import LoggingTensorHook, StepCounterHook, SummarySaverHook
from graphspan.train.hooks.run_hook import (
    SecondOrStepTimer,
    SessionRunArgs,
    SessionRunContext,
    SessionRunHook,
    SessionRunValues,
)
from graphspan.train.monitored.monitored_session import MonitoredSession, SingularMonitoredSession
from graphspan.train.monitored.queue_runners import start_queue_runners
from graphspan.train.monitored.supervisor import Supervisor
from graphspan.train.monitored.training_session import MonitoredTrainingSession
from graphspan.train.optimizers.accumulation import GradientAccumulationOptimizer
from graphspan.train.optimizers.adam import AdamOptimizer, AdamWOptimizer
from graphspan.train.optimizers.algorithms import (
    AdadeltaOptimizer,
    AdagradOptimizer,
    FtrlOptimizer,
    GradientDescentOptimizer,
    MomentumOptimizer,
    RMSPropOptimizer,
)
from graphspan.train.optimizers.decay import (
    cosine_decay,
    cosine_decay_restarts,
    exponential_decay,
    inverse_time_decay,
    linear_warmup,
    natural_exp_decay,
    piecewise_constant,
    piecewise_constant_decay,
    polynomial_decay,
)
from graphspan.train.optimizers.moving_averages import ExponentialMovingAverage
from graphspan.train.optimizers.optimizer import Optimizer
from graphspan.train.replicas.cluster_spec import ClusterSpec
from graphspan.train.replicas.device_setter import replica_device_setter
from graphspan.train.replicas.server import Server
from graphspan.train.replicas.sync_replicas import SyncReplicasOptimizer
from graphspan.train.saving.checkpoint_reader import (
    NewCheckpointReader,
    list_variables,
    load_checkpoint,
    load_variable,
)
from graphspan.train.saving.checkpoint_state import (
    CheckpointState,
    checkpoint_exists,
    get_checkpoint_state,
    latest_checkpoint,
    remove_checkpoint,
    update_checkpoint_state,
)
from graphspan.train.saving.meta_graph import import_meta_graph
from graphspan.train.saving.saver import Saver, SaverDef
from graphspan.train.saving.scaffold import (
    ChiefSessionCreator,
    Scaffold,
    SessionCreator,
    WorkerSessionCreator,
)
from graphspan.train.saving.session_manager import SessionManager
from graphspan.train.saving.warm_start import init_from_checkpoint

__all__ = [
    "AdadeltaOptimizer",
    "AdagradOptimizer",
    "AdamOptimizer",
    "AdamWOptimizer",
    "BytesList",
    "CheckpointSaverHook",
    "CheckpointSaverListener",
    "CheckpointState",
    "ChiefSessionCreator",
    "ClusterSpec",
    "Coordinator",
    "Example",
    "ExponentialMovingAverage",
    "Feature",
    "FeatureList",
    "FeatureLists",
    "Features",
    "FeedFnHook",
    "FinalOpsHook",
    "FloatList",
    "FtrlOptimizer",
    "GlobalStepWaiterHook",
    "GradientAccumulationOptimizer",
    "GradientDescentOptimizer",
    "Int64List",
    "LoggingTensorHook",
    "LooperThread",
    "MomentumOptimizer",
    "MonitoredSession",
    "MonitoredTrainingSession",
    "NanLossDuringTrainingError",
    "NanTensorHook",
    "NewCheckpointReader",
    "Optimizer",
    "QueueRunner",
    "RMSPropOptimizer",
    "Saver",
    "SaverDef",
    "Scaffold",
    "SecondOrStepTimer",
    "SequenceExample",
    "Server",
    "SessionCreator",
    "SessionManager",
    "SessionRunArgs",
    "SessionRunContext",
    "SessionRunHook",
    "SessionRunValues",
    "SingularMonitoredSession",
    "StepCounterHook",
    "StopAtStepHook",
    "SummarySaverHook",
    "Supervisor",
    "SyncReplicasOptimizer",
    "WorkerSessionCreator",
    "add_queue_runner",
    "batch",
    "batch_join",
    "checkpoint_exists",
    "cosine_decay",
    "cosine_decay_restarts",
    "create_global_step",
    "exponential_decay",
    "get_checkpoint_state",
    "get_global_step",
    "get_or_create_global_step",
    "global_step",
    "import_meta_graph",
    "init_from_checkpoint",
    "input_producer",
    "inverse_time_decay",
    "latest_checkpoint",
    "limit_epochs",
    "linear_warmup",
    "list_variables",
    "load_checkpoint",
    "load_variable",
    "match_filenames_once",
    "natural_exp_decay",
    "piecewise_constant",
    "piecewise_constant_decay",
    "polynomial_decay",
    "queue_runner",
    "range_input_producer",
    "remove_checkpoint",
    "replica_device_setter",
    "shuffle_batch",
    "shuffle_batch_join",
    "slice_input_producer",
    "start_queue_runners",
    "string_input_producer",
    "update_checkpoint_state",
]

if TYPE_CHECKING:
    from graphspan.tensorflow.schemas import (
        BytesList,
        Example,
        Feature,
        FeatureList,
        FeatureLists,
        Features,
        FloatList,
        Int64List,
        SequenceExample,
    )
    from graphspan.train.inputs import queue_runner
    from graphspan.train.inputs.batching import batch, batch_join, shuffle_batch, shuffle_batch_join
    from graphspan.train.inputs.producers import (
        input_producer,
        limit_epochs,
        match_filenames_once,
        range_input_producer,
        slice_input_producer,
        string_input_producer,
    )
    from graphspan.train.inputs.queue_runner import QueueRunner, add_queue_runner
else:
    __getattr__ = explainer(
        __name__,
        {
            "graphspan.tensorflow.schemas": """
                BytesList Example Feature FeatureList FeatureLists Features FloatList Int64List
                SequenceExample""",
            "graphspan.train.inputs": "queue_runner",
            "graphspan.train.inputs.batching": """
                batch batch_join shuffle_batch shuffle_batch_join""",
            "graphspan.train.inputs.producers": """
                input_producer limit_epochs match_filenames_once range_input_producer
                slice_input_producer string_input_producer""",
            "graphspan.train.inputs.queue_runner": "QueueRunner add_queue_runner",
        },
    )
