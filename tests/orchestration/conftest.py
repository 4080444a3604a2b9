from tests.orchestration.support import one_site as one_site, site as site, world as world
