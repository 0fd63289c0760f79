/* Windows in one and three dimensions: values and gradients that PyTorch gives, and bad calls. */
#include "tests/unit/ops/layers/tables.h"

static const known_call known[] = {
    {"conv3d float32:[2,3,1,2]{-3,3,3,1,-5,6,-2,5,-2,-5,-7,-7} "
     "float32:[2,1,2,1,2]{-7,-3,-4,-7,7,-1,2,-7} float32:[-5,8] [2,1,1] [1,0,0] 1 2",
     "float32:[2,2,1,1]{-14,-51,-31,34}",
     "float32:[2,3,1,2]{-4,-7,-7,-3,-4,-7,2,-7,7,-1,2,-7} "
     "float32:[2,1,2,1,2]{3,1,-8,9,-2,-5,-9,-2} float32:[2,2]"},
    /* An odd amount of padding leaves more at the end. */
    {"conv3d float32:[1,4,1,1]{1,5,-2,7} float32:[1,1,2,1,1]{-2,-1} padding=same dilation=3",
     "float32:[1,4,1,1]{2,-9,-10,4}", "float32:[1,4,1,1]{-2,-2,-3,-1} float32:[1,1,2,1,1]{4,5}"},
    {"conv_transpose1d float32:[1,3]{6,5,7} float32:[1,1,2]{-7,-1} float32:[5] 2 1 1",
     "float32:[1,5]{-1,-30,0,-44,-2}",
     "float32:[1,3]{-1,-8,-8} float32:[1,1,2]{12,18} float32:[5]"},
    {"conv_transpose3d float32:[2,2,1,1]{6,-1,5,-2} "
     "float32:[2,1,3,1,2]{7,-2,-7,-7,0,0,-1,8,-2,-1,5,0} float32:[-4,2] 2 [1,0,0] [1,0,0] 2",
     "float32:[2,4,1,2]{-46,-46,-11,-2,3,3,-4,-4,-8,-3,29,-14,6,4,-8,2}",
     "float32:[2,2,1,1]{-14,-9,2,9} float32:[2,1,3,1,2]{-1,-1,5,5,5,5,-2,-2,3,3,3,3} "
     "float32:[8,8]"},
    {"max_pool1d float32:[1,5]{1,5,5,2,7} 2 ceil_mode=true return_indices=true",
     "float32:[1,3]{5,5,7} int64:[1,3]{1,2,4}", "float32:[1,5]{0,1,1,0,1}"},
    /* The first of equal values wins, in the order of the elements. */
    {"max_pool3d float32:[1,3,2,2]{0,1,2,7,7,3,4,5,6,9,9,0} 2 1 return_indices=true",
     "float32:[1,2,1,1]{7,9} int64:[1,2,1,1]{3,9}", "float32:[1,3,2,2]{0,0,0,1,0,0,0,0,0,1,0,0}"},
    {"avg_pool1d float32:[1,4]{1,2,4,8} 3 2 1 true false", "float32:[1,3]{1.5,4.666667,8}",
     "float32:[1,4]{0.5,0.8333333,0.3333333,1.333333}"},
    {"avg_pool3d float32:[1,3,2,2]{-7,2,-5,4,-7,7,4,-6,5,-2,-3,2} 2 2 [1,0,0] false false",
     "float32:[1,2,1,1]{-1.5,0}",
     "float32:[1,3,2,2]{0.25,0.25,0.25,0.25,0.125,0.125,0.125,0.125,0.125,0.125,0.125,0.125}"},
    {"avg_pool3d float32:[1,2,2,2]{1,7,2,5,8,-2,0,2} 2 divisor_override=5",
     "float32:[1,1,1,1]{4.6}", "float32:[1,2,2,2]{0.2,0.2,0.2,0.2,0.2,0.2,0.2,0.2}"},
    /* Integers are rounded once. */
    {"avg_pool3d int64:[1,2,1,2]{1,2,2,3} [2,1,2]", "int64:[1,1,1,1]{2}"},
    {"adaptive_avg_pool1d float32:[1,5]{4,7,-6,0,-2} 3", "float32:[1,3]{5.5,0.3333333,-1}",
     "float32:[1,5]{0.5,0.8333333,0.3333333,0.8333333,0.5}"},
    {"adaptive_avg_pool3d float32:[1,3,1,3]{-7,4,-4,0,-7,-3,6,7,4} [2,1,2]",
     "float32:[1,2,1,2]{-2.5,-2.5,1.5,0.25}",
     "float32:[1,3,1,3]{0.25,0.5,0.25,0.5,1,0.5,0.25,0.5,0.25}"},
    {"adaptive_max_pool1d float32:[1,5]{3,1,1,1,9} 3 true",
     "float32:[1,3]{3,1,9} int64:[1,3]{0,1,4}", "float32:[1,5]{1,1,0,0,1}"},
    {"adaptive_max_pool2d float32:[1,3,4]{4,-2,-8,-2,-3,-8,0,-5,4,4,-1,-7} [2,3] true",
     "float32:[1,2,3]{4,0,0,4,4,0} int64:[1,2,3]{0,6,6,8,9,6}",
     "float32:[1,3,4]{1,0,0,0,0,0,3,0,1,1,0,0}"},
    {"adaptive_max_pool3d float32:[1,3,2,2]{-2,-3,2,7,8,6,-8,-6,-7,-5,7,0} [2,1,3] true",
     "float32:[1,2,1,3]{8,8,7,8,8,6} int64:[1,2,1,3]{4,4,3,4,4,5}",
     "float32:[1,3,2,2]{0,0,0,1,4,1,0,0,0,0,0,0}"},
};

static const bad_call bad[] = {
    {"conv3d f[1,2,2] f[1,1,1,1,1]", "needs 5 dimensions"},
    {"conv3d f[1,2,2,2] f[1,1,3,1,1]", "spans 3"},
    {"conv_transpose3d f[1,1,1,1] f[1,1,2,1,1] padding=[1,0,0]", "give a size of 0"},
    {"max_pool1d f[4] 2", "must be [batch,channels,length] or [channels,length]"},
    {"max_pool3d f[1,1,4,4] 2", "a window spans 2"},
    {"avg_pool3d f[1,2,2,2] 2 divisor_override=0", "divisor_override is 0"},
    {"adaptive_max_pool2d f[1,0,2] 1", "whose images are empty"},
    {"adaptive_max_pool1d f[1,2] -1", "output_size is -1"},
};

const call_tables volumes_tables = {known, TD_COUNT(known), bad, TD_COUNT(bad)};
