#include "tests/unit/common/fixture.h"
Suite *settings_suite(void)
{
    return suite_create("settings");
}
