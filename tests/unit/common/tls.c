#include "tests/unit/common/fixture.h"
Suite *tls_suite(void)
{
    return suite_create("tls");
}
