from tests.orchestration.support import one_site as one_site
from tests.orchestration.support import site as site
from tests.orchestration.support import world as world
