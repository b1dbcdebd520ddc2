from .empirical import Empirical as Empirical
from .preferences import Preferences as Preferences
from .signals import HiddenState as HiddenState
from .signals import JointSignals as JointSignals
from .values import PrivateValues as PrivateValues
from .wages import BetaWages as BetaWages
