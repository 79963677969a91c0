from .config import Config as Config
from .config import load_config as load_config
from .enhancer import EnhancerTask as EnhancerTask
from .loop import train as train
from .task import Dataset as Dataset
from .task import Task as Task
