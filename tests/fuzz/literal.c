/* The first byte is the dtype, and the rest is the literal. */
#include "client/formats/literal.h"

#include <string.h>

#include "common/memory.h"
#include "tests/fuzz/checks.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size == 0)
        return 0;
    TD_AUTO_FREE char *text = td_allocate(size, 1);
    memcpy(text, data + 1, size - 1);
    td_dtype dtype = (td_dtype)(data[0] % TD_DTYPE_END);
    TD_CLEANUP(td_array_clear) td_array array = {0};
    td_error err;
    td_status status = td_literal_parse_tensor(text, dtype, &array, &err);
    if (status == TD_OK)
        td_fuzz_check_array(&array);
    else
        td_fuzz_check_error(status, &err, "'");
    if (td_literal_classify(text) == TD_LITERAL_SCALAR && td_dtype_is_floating(dtype))
        td_fuzz_require(status == TD_OK && array.info.rank == 0, "a scalar parses as one");
    return 0;
}
