/* Convolution and pooling: values and gradients that PyTorch gives, and bad calls. */
#include "tests/unit/ops/layers/tables.h"

static const known_call known[] = {
    {"conv1d float32:[[1,2,3,4]] float32:[[[1,10]]] float32:[5] stride=2 padding=1",
     "float32:[[15,37,9]]", "float32:[[10,1,10,1]] float32:[[[6,4]]] float32:[3]"},
    /* An odd amount of padding leaves more at the end. */
    {"conv1d float32:[[1,2,3]] float32:[[[1,10]]] padding=same", "float32:[[21,32,3]]"},
    {"conv2d float32:[[[1,2],[3,4]],[[5,6],[7,8]]] float32:[[[[1,2]]],[[[3,4]]]] groups=2",
     "float32:[[[5],[11]],[[39],[53]]]",
     "float32:[[[1,2],[1,2]],[[3,4],[3,4]]] float32:[[[[4,6]]],[[[12,14]]]]"},
    {"conv2d int64:[[[1,2,3],[4,5,6],[7,8,9]]] int64:[[[[1,0],[0,100]]]] dilation=2 padding=1",
     "int64:[[[500,600,0],[800,901,2],[0,4,5]]]"},
    {"conv_transpose2d float32:[[[1,2]]] float32:[[[[1,10,100]]]] float32:[5] [1,2] [0,1] [0,"
     "1]",
     "float32:[[[15,107,25,205]]]", "float32:[[[110,111]]] float32:[[[[2,3,3]]]] float32:[4]"},
    /* The first of equal values wins, and the last NaN. */
    {"max_pool2d float32:[[[1,1,nan,9,-inf],[0,1,nan,2,-inf]]] 2 ceil_mode=true "
     "return_indices=true",
     "float32:[[[1,nan,-inf]]] int64:[[[0,7,4]]]", "float32:[[[1,0,0,0,1],[0,0,1,0,0]]]"},
    {"max_pool2d float32:[[[1,5,2]]] [1,2] 1", "float32:[[[5,5]]]", "float32:[[[0,2,0]]]"},
    {"max_pool2d float32:[[[0,nan,1,inf]]] [1,4] return_indices=true",
     "float32:[[[nan]]] int64:[[[1]]]", "float32:[[[0,1,0,0]]]"},
    {"max_pool2d int8:[[[-5,-7]]] 2 1 1", "int8:[[[-5,-5,-7],[-5,-5,-7]]]"},
    {"avg_pool2d float32:[[[1,2,3,4]]] [1,3] 2 [0,1] true", "float32:[[[1,3,2]]]",
     "float32:[[[0.3333333,0.6666667,0.3333333,0.8333334]]]"},
    {"avg_pool2d float32:[[[1,2,3,4]]] [1,3] 2 [0,1] true false", "float32:[[[1.5,3,4]]]",
     "float32:[[[0.5,0.8333334,0.3333333,1.333333]]]"},
    {"avg_pool2d int64:[[[-3,-4]]] [1,2]", "int64:[[[-3]]]"},
    {"avg_pool2d float32:[[[1,2]]] [1,2] divisor_override=-4", "float32:[[[-0.75]]]"},
    {"adaptive_avg_pool2d float32:[[[1,2,4,8,16]]] [2,3]",
     "float32:[[[1.5,4.666667,12],[1.5,4.666667,12]]]",
     "float32:[[[1,1.666667,0.6666667,1.666667,1]]]"},
    /* Only the taps within the image are visited. */
    {"avg_pool2d float32:[[[6]]] 1000000000 1000000000 500000000 false false", "float32:[[[6]]]"},
};

static const bad_call bad[] = {
    {"conv2d f[1,2,4,4] f[1,3,2,2]", "has 2 channels, but weight [1,3,2,2] with groups=1 needs 3"},
    {"conv2d f[4,4] f[1,1,2,2]", "input has shape [4,4]"},
    {"conv2d f[1,4,4] f[1,1,0,2]", "weight has shape [1,1,0,2]"},
    {"conv2d f[1,0,4] f[1,1,1,1] padding=1", "only its batch may be empty"},
    {"conv2d f[1,2,2] f[1,1,3,3]", "spans 3, but input [1,2,2] has only 2"},
    {"conv2d f[2,2,2] f[3,1,1,1] groups=2", "cannot be split into 2 groups"},
    {"conv2d f[1,2,2] f[1,1,1,1] groups=0", "0 groups"},
    {"conv2d f[1,2,2] f[1,1,1,1] f[2]", "bias has shape [2], but there are 1 output channels"},
    {"conv2d f[1,2,2] f[1,1,1,1] stride=0", "stride is 0"},
    {"conv2d f[1,2,2] f[1,1,1,1] stride=[]", "stride is an empty list"},
    {"conv2d f[1,2,2] f[1,1,1,1] padding=-1", "padding is -1"},
    {"conv2d f[1,2,2] f[1,1,1,1] padding=full", "full"},
    {"conv2d f[1,2,2] f[1,1,1,1] stride=2 padding=same", "needs a stride of 1, not 2"},
    {"conv1d f[1,2] f[1,1,2] dilation=9223372036854775807", "dilation is 9223372036854775807"},
    {"conv_transpose2d f[1,2,2] f[1,1,1,1] output_padding=1", "output_padding 1 must be less"},
    {"conv_transpose2d f[1,1,1] f[1,1,2,2] padding=1", "give a size of 0"},
    {"max_pool2d f[4,4] 2", "input has shape [4,4]"},
    {"max_pool2d f[1,2,2] 3", "a window spans 3"},
    {"max_pool2d f[1,4,4] 2 padding=2", "padding 2 is over half of kernel_size 2"},
    {"max_pool2d f[1,4,4] 0", "kernel_size is 0"},
    {"avg_pool2d f[1,2,2] 2 divisor_override=0", "divisor_override is 0"},
    {"adaptive_avg_pool2d f[1,0,2] 2", "whose images are empty"},
    {"adaptive_avg_pool2d f[1,2,2] -1", "output_size is -1"},
};

const call_tables windows_tables = {known, TD_COUNT(known), bad, TD_COUNT(bad)};
