#include "tests/unit/common/fixture.h"
Suite *basics_suite(void)
{
    return suite_create("basics");
}
