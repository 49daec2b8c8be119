import pkgutil

from tests import servers

pytest_plugins = [module.name for module in pkgutil.iter_modules(servers.__path__, "tests.servers.")]
