#include "client/formats/array.h"

#include <stdlib.h>

void td_array_clear(td_array *array)
{
    free(array->data);
    *array = (td_array){0};
}
