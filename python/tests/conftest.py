"""Skips a test module that imports an optional SDK which is not installed."""

import pytest
from sdks import skip_if_missing


class Module(pytest.Module):
    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            if isinstance(error.__cause__, ModuleNotFoundError):
                skip_if_missing(error.__cause__.name)
            raise


def pytest_pycollect_makemodule(module_path, parent):
    return Module.from_parent(parent, path=module_path)
