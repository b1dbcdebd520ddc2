"""How irrational may the participants be before a mechanism stops working?

Names load on first use, so that the command line starts without JAX. `__init__.pyi` lists them.
"""

import lazy_loader

__version__ = "0.3.1"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
