/* Products: values and gradients that PyTorch gives, and bad calls. */
#include "tests/unit/ops/layers/tables.h"

static const known_call known[] = {
    {"matmul float32:[[1,2],[3,4]] float32:[[5,6,7],[8,9,10]]", "float32:[[21,24,27],[47,54,61]]",
     "float32:[[18,27],[18,27]] float32:[[4,4,4],[6,6,6]]"},
    {"matmul float32:[1,2] float32:[[[1,2],[3,4]],[[5,6],[7,8]]]", "float32:[[7,10],[19,22]]",
     "float32:[14,22] float32:[[[1,1],[2,2]],[[1,1],[2,2]]]"},
    {"matmul float32:[[[1,2]],[[3,4]]] float32:[[[1],[2]]]", "float32:[[[5]],[[11]]]",
     "float32:[[[1,2]],[[1,2]]] float32:[[[4],[6]]]"},
    {"matmul float32:[2,0]{} float32:[0,2]{}", "float32:[[0,0],[0,0]]"},
    /* Zero times infinity is not skipped. */
    {"mv float32:[[inf,1],[1,1]] float32:[0,1]", "float32:[nan,1]"},
    {"mm float32:[[0,1],[0,2]] float32:[[nan,1],[1,1]]", "float32:[[nan,1],[nan,2]]"},
    /* Integers wrap, and are not rounded through floats. */
    {"mm uint8:[[200,100]] uint8:[[2],[3]]", "uint8:[[188]]"},
    {"dot int64:[9007199254740993,4611686018427387904] int64:[1,4]", "int64:9007199254740993"},
    /* Half types accumulate in float32. */
    {"dot float16:[2048,1,1,1,1] float16:[1,1,1,1,1]", "float16:2052"},
    {"bmm int32:[[[1,2]],[[3,4]]] int32:[[[5],[6]],[[7],[8]]]", "int32:[[[17]],[[53]]]"},
    {"outer int64:[1,2] float32:[0.5,3]", "float32:[[0.5,3],[1,6]]"},
    {"addmm float32:[1,2] float32:[[1,2]] float32:[[3,4],[5,6]] beta=2 alpha=0.5",
     "float32:[[8.5,12]]", "float32:[2,2] float32:[[3.5,5.5]] float32:[[0.5,0.5],[1,1]]"},
    {"addmm float32:[nan,inf] float32:[[1,2]] float32:[[3,4],[5,6]] beta=0", "float32:[[13,16]]",
     "float32:[0,0] float32:[[7,11]] float32:[[1,1],[2,2]]"},
    {"addmm int64:[1] int64:[[2]] int64:[[3]] beta=2.5", "int64:[[8]]"},
    {"linear float32:[[1,2],[3,4]] float32:[[1,0],[1,1],[2,3]] float32:[10,20,30]",
     "float32:[[11,23,38],[13,27,48]]",
     "float32:[[4,4],[4,4]] float32:[[4,6],[4,6],[4,6]] float32:[2,2,2]"},
    /* A 16-bit weight rounds neither a float32 input nor the result. */
    {"linear float32:[[1025,2]] bfloat16:[[1,0],[1,3]] float32:[0.5,1]", "float32:[[1025.5,1032]]",
     "float32:[[2,3]] bfloat16:[[1024,2],[1024,2]] float32:[1,1]"},
    {"linear float32:[4097,2] float16:[[1,3]] float16:[2]", "float32:[4105]",
     "float32:[1,3] float16:[[4096,2]] float16:[1]"},
    {"linear float32:[[4097,2]] float16:[1,3]", "float32:[4103]"},
    {"linear float32:[1,0]{} float32:[2,0]{} float32:[1,2]", "float32:[[1,2]]"},
    {"einsum ij,kj float32:[[1,2]] float32:[[3,4],[5,6]]", "float32:[[11,17]]",
     "float32:[[8,10]] float32:[[1,2],[1,2]]"},
    {"einsum iij->j float32:[[[1,2],[3,4]],[[5,6],[7,8]]]", "float32:[8,10]",
     "float32:[[[1,1],[0,0]],[[0,0],[1,1]]]"},
    {"einsum bA int64:[[1,2],[3,4]]", "int64:[[1,3],[2,4]]"},
    {"einsum ...i,...i->... int64:[[[1,2]],[[3,4]]] int64:[[1,0],[0,1]]", "int64:[[1,2],[3,4]]"},
    {"einsum ...i->i int32:[[1,2],[3,4]]", "int64:[4,6]"},
    {"einsum i,i,i int64:[1,2] int64:[3] int64:[5,6]", "int64:51"},
};

static const bad_call bad[] = {
    {"matmul f[2,3] f[4,5]", "matmul: shapes [2,3] and [4,5] do not match"},
    {"matmul f[2,2,3] f[3,3,1]", "shapes [2,2,3] and [3,3,1] do not match"},
    {"matmul f[] f[2]", "their shapes are [] and [2]"},
    {"matmul f[2] i3[2]", "int64"},
    {"matmul b[2] b[2]", "bool"},
    {"mm f[2] f[2,2]", "2 and 2 dimensions"},
    {"bmm f[1,2,2] f[3,2,2]", "shapes [1,2,2] and [3,2,2] do not match"},
    {"addmm f[3] f[2,2] f[2,2]",
     "input has shape [3], which does not broadcast to the product's [2,2]"},
    {"addmm i2[1] i2[1,1] i2[1,1] alpha=1e30", "alpha"},
    {"linear f[2,3] f[3,2]", "input [2,3] and weight [3,2] do not match"},
    {"linear f[2,3] f[4,3] f[3]", "bias has shape [3]"},
    {"linear float16:[[1]] float32:[[1]]", "dtypes float16 and float32 do not match"},
    {"linear float16:[[1]] bfloat16:[[1]]", "dtypes float16 and bfloat16 do not match"},
    {"linear float64:[[1]] float16:[[1]]", "dtypes float64 and float16 do not match"},
    {"matmul float32:[[1]] float16:[[1]]", "dtypes float32 and float16 do not match"},
    {"einsum ij,jk f[2,3] f[4,2]", "subscript j has size 3 and, in shape [4,2], 4"},
    {"einsum ii f[1,2]", "subscript i has size 1 and, in shape [1,2], 2"},
    {"einsum i,j f[2]", "2 terms, but there are 1 operands"},
    {"einsum ij f[2]", "operand 0 has shape [2], but its term has 2 letters"},
    {"einsum i->j f[2]", "output subscript j is in no operand"},
    {"einsum i->ii f[2]", "output subscript i appears twice"},
    {"einsum i.j f[2,2]", "the equation has '.'"},
    {"einsum ...i... f[2]", "two ellipses"},
};

const call_tables products_tables = {known, TD_COUNT(known), bad, TD_COUNT(bad)};
