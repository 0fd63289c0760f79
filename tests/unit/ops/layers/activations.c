/* Activations and instance_norm: values and gradients that PyTorch gives, and bad calls. */
#include "tests/unit/ops/layers/tables.h"

static const known_call known[] = {
    /* Each has its own slope at its corners. */
    {"hardswish float32:[-4,-3,-1,2,3,5]", "float32:[0,0,-0.3333333,1.666667,3,5]",
     "float32:[0,0,0.1666667,1.166667,1,1]"},
    {"hardsigmoid float32:[-4,-3,-1,2,3,5]", "float32:[0,0,0.3333333,0.8333333,1,1]",
     "float32:[0,0,0.1666667,0.1666667,0,0]"},
    {"hardtanh float32:[-2,-1,0.5,1,2]", "float32:[-1,-1,0.5,1,1]", "float32:[0,0,1,0,0]"},
    {"relu6 float32:[-1,0,3,6,7]", "float32:[0,0,3,6,6]", "float32:[0,0,1,0,0]"},
    {"threshold float32:[0,1,2] 1 9", "float32:[9,9,2]", "float32:[0,0,1]"},
    {"prelu float32:[1,2,2]{-2,0,-4,3} float32:[0.5,0.25]", "float32:[1,2,2]{-1,0,-1,3}",
     "float32:[1,2,2]{0.5,0.5,0.25,1} float32:[-2,-4]"},
    /* Beside integers, bounds lose their fractions. */
    {"hardtanh int8:[-3,0,3] -1.5 2.5", "int8:[-1,0,2]"},
    {"mish float32:[-100,-2,0,1,30,1e+30]", "float32:[0,-0.2525015,0,0.8650984,30,1e+30]",
     "float32:[0,-0.1083551,0.6,1.049036,1,1]"},
    {"logsigmoid float32:[-200,-1,0,2,200]", "float32:[-200,-1.313262,-0.6931472,-0.126928,0]",
     "float32:[1,0.7310586,0.5,0.1192029,0]"},
    {"selu float32:[-2,0,3]", "float32:[-1.520166,0,3.152103]",
     "float32:[0.2379329,1.758099,1.050701]"},
    {"celu float32:[-2,0,3] 2", "float32:[-1.264241,0,3]", "float32:[0.3678794,1,1]"},
    {"softsign float32:[-3,0,1]", "float32:[-0.75,0,0.5]", "float32:[0.0625,1,0.25]"},
    {"glu float32:[2,2]{1,2,0,-3} 0", "float32:[1,2]{0.5,0.09485175}",
     "float32:[2,2]{0.5,0.04742587,0.25,0.09035332}"},
    {"instance_norm float32:[2,1,3]{1,2,6,0,4,4} weight=float32:[2] bias=float32:[1] eps=0.5",
     "float32:[2,1,3]{-0.7597654,0.1201173,3.639648,-1.648339,2.324169,2.324169}",
     "float32:[2,1,3]{0,0,0,0,0,0} float32:[0] float32:[6]"},
    {"instance_norm float32:[1,1,3]{1,2,6} !float32:[1] !float32:[4] use_input_stats=false eps=0",
     "float32:[1,1,3]{0,0.5,2.5}", "float32:[1,1,3]{0.5,0.5,0.5}"},
    {"instance_norm_stats !float32:[2,1,3]{1,2,6,0,4,4} !float32:[1] !float32:[4] 0.25",
     "float32:[1.458333] float32:[4.541667]"},
};

static const bad_call bad[] = {
    {"hardtanh f[2] 1 0", "min_val 1 is greater than max_val 0"},
    {"hardtanh uint8:[1]", "min_val -1 does not fit in uint8"},
    {"threshold int8:[1] 0 300", "value 300 does not fit in int8"},
    {"hardswish int64:[1]", "floating-point"},
    {"celu f[2] 0", "alpha is 0"},
    {"prelu f[2,3] f[2]", "weight has shape [2], but input [2,3] needs one slope"},
    {"glu f[2,3]", "input [2,3] cannot be halved along dim 1"},
    {"feature_dropout f[3]", "must be [batch,channels,...]"},
    {"feature_dropout f[2,3] 1.5", "p 1.5 is not between 0 and 1"},
    {"instance_norm f[2,3,1]", "only one value in each channel"},
    {"instance_norm f[2,3,2] use_input_stats=false", "needs running_mean and running_var"},
};

const call_tables activations_tables = {known, TD_COUNT(known), bad, TD_COUNT(bad)};
