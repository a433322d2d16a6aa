from tests.assets.conftest import first_run, project  # noqa: F401
from tests.report.conftest import bare, run_project  # noqa: F401
