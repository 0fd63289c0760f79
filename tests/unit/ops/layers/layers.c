/* Activations, norms and attention: values and gradients that PyTorch gives, and bad calls. */
#include "tests/unit/ops/layers/tables.h"

static const known_call known[] = {
    {"relu float32:[nan,inf,-inf,0,2]", "float32:[nan,inf,0,0,2]", "float32:[1,1,0,0,1]"},
    {"relu int8:[-3,4]", "int8:[0,4]"},
    {"leaky_relu float32:[nan,-2,0,3] 0.25", "float32:[nan,-0.5,0,3]",
     "float32:[0.25,0.25,0.25,1]"},
    {"elu float32:[-inf,-1,2] 2", "float32:[-2,-1.264241,2]", "float32:[0,0.7357589,1]"},
    {"elu float32:nan", "float32:nan", "float32:1"},
    {"silu float32:[-200,-1,0,200]", "float32:[0,-0.2689414,0,200]",
     "float32:[0,0.07232948,0.5,1]"},
    {"softplus float32:[-1,1,3,1000] 2 4", "float32:[0.063464,1.063464,3,1000]",
     "float32:[0.1192029,0.8807971,1,1]"},
    {"gelu float32:[-1,0,0.5,3,30]", "float32:[-0.1586553,0,0.3457312,2.99595,30]",
     "float32:[-0.08331548,0.5,0.8674951,1.011946,1]"},
    {"gelu float64:[-1,0.5]", "float64:[-0.158655253931457,0.3457312306370066]",
     "float64:[-0.08331547058768635,0.8674951246561629]"},
    {"gelu float32:[-30,-1,0,2,30] approximate=tanh", "float32:[0,-0.158808,0,1.954598,30]",
     "float32:[0,-0.08296409,0.5,1.086099,1]"},
    {"softmax float32:[[1,2],[1000,1000],[-inf,0]] 1",
     "float32:[[0.2689414,0.7310586],[0.5,0.5],[0,1]]", "float32:[[0,0],[0,0],[0,0]]"},
    {"softmax float32:[[-inf,-inf],[inf,0],[nan,0]] 1", "float32:[[nan,nan],[nan,nan],[nan,nan]]"},
    {"softmax int64:[[0,1],[0,3]] 0 dtype=float64",
     "float64:[[0.5,0.1192029220221175],[0.5,0.8807970779778823]]"},
    {"log_softmax float32:[1000,0,-inf] 0", "float32:[0,-1000,-inf]", "float32:[-2,1,1]"},
    {"layer_norm float32:[[1,2,4],[5,5,5]] [3] float32:[1,2,3] float32:[0,1,0] 0.5",
     "float32:[[-0.929981,0.5350096,3.487429],[0,1,0]]",
     "float32:[[-0.2450626,0.1131058,0.1319566],[-1.414214,0,1.414213]] float32:[-0.9299811,"
     "-0.2324953,1.162476] float32:[2,2,2]"},
    /* A large mean does not swamp the variance. */
    {"layer_norm float32:[1000000,1000002] [2]", "float32:[-0.999995,0.999995]"},
    {"layer_norm float16:[1,3] [2] float32:[2,2]", "float16:[-2,2]"},
    {"rms_norm float32:[0.001] [1]", "float32:[0.9452449]"},
    {"rms_norm float32:[3,4] [2] float32:[1,2]", "float32:[0.8485281,2.262742]",
     "float32:[-0.09050968,0.06788224] float32:[0.8485281,1.131371]"},
    {"group_norm float32:[[1,3,10,30]] 2 float32:[1,2,3,4] float32:[0,0,1,1]",
     "float32:[[-0.999995,1.99999,-2,5]]"},
    {"batch_norm float32:[[1,2],[3,6]] float32:[1,0] float32:[4,1] float32:[1,2] float32:[0,5]",
     "float32:[[0,8.99998],[0.9999988,16.99994]]",
     "float32:[[0.4999994,1.99999],[0.4999994,1.99999]] null null float32:[0.9999987,7.99996] "
     "float32:[2,2]"},
    {"batch_norm float32:[[[1,2]],[[3,6]]] null null training=true",
     "float32:[[[-1.069043,-0.5345217]],[[0,1.603565]]]"},
    {"batch_norm_stats float32:[[[1,2]],[[3,6]]] float32:[1] float32:[2] momentum=0.25",
     "float32:[1.5] float32:[2.666667]"},
    {"batch_norm_stats float32:[0,1]{} float32:[1] float32:[2]", "float32:[1] float32:[2]"},
    {"cosine_similarity float64:2 float32:[1,1,1,1] 0", "float64:1"},
    {"normalize float32:[[3,4],[0,0]] eps=0.5", "float32:[[0.6,0.8],[0,0]]",
     "float32:[[0.03199999,-0.024],[2,2]]"},
    {"cosine_similarity float32:[[3,4],[0.3,0.4]] float32:[[1,0]] eps=1", "float32:[0.6,0.3]",
     "float32:[[0.128,-0.09600001],[0.82,-0.24]] float32:[[0,1.2]]"},
    {"scaled_dot_product_attention float32:[[1],[2]] float32:[[0],[1],[2]] float32:[[1],[2],"
     "[4]] is_causal=true",
     "float32:[[1],[1.880797]]",
     "float32:[[0],[0.1049937]] float32:[[-0.2099871],[0.2099875],[0]] float32:[[1.119203],"
     "[0.880797],[0]]"},
    /* A query that sees no key gives zeros. */
    {"scaled_dot_product_attention float32:[[1],[2]] float32:[[0],[1]] float32:[[1],[2]] "
     "bool:[[false],[true]]",
     "float32:[[0],[1.880797]]",
     "float32:[[0],[0.1049937]] float32:[[-0.2099871],[0.2099875]] float32:[[0.1192029],"
     "[0.880797]]"},
    {"scaled_dot_product_attention float32:[[[1]],[[1]],[[1]],[[1]]] float32:[[[1]],[[1]]] "
     "float32:[[[5]],[[7]]] enable_gqa=true",
     "float32:[[[5]],[[5]],[[7]],[[7]]]"},
    {"scaled_dot_product_attention float32:[[1]] float32:[[1]] float32:[[5]] dropout_p=1",
     "float32:[[0]]"},
};

static const bad_call bad[] = {
    {"relu b[2]", "bool"},
    {"gelu f[2] approximate=fast", "fast"},
    {"softmax i3[2] 0", "int64"},
    {"softmax f[2] 3", "3"},
    {"layer_norm f[2,3] [2]", "input [2,3] does not end with normalized_shape [2]"},
    {"layer_norm f[3] [3,3]", "normalized_shape has 2 dimensions"},
    {"layer_norm f[2,3] [3] f[2]", "weight has shape [2], but input [2,3] needs [3]"},
    {"layer_norm float32:[1,2] [2] float64:[1,2]", "weight is float64, but input is float32"},
    {"group_norm f[2,4] 3", "4 channels cannot be split into 3 groups"},
    {"group_norm f[2,4] 0", "0 groups"},
    {"group_norm f[4] 2", "must be [batch,channels,...]"},
    {"batch_norm f[1,2] null null training=true", "more than one value a channel"},
    {"batch_norm f[2,2] null null", "running_mean and running_var"},
    {"batch_norm f[2,2] f[3] p[2]", "running_mean has shape [3]"},
    {"batch_norm f[2,2] f[2] p[2] eps=-1", "eps is -1"},
    {"batch_norm_stats f[1,2] f[2] p[2]", "more than one value a channel"},
    {"scaled_dot_product_attention f[2,3] f[2,4] f[2,3]", "query [2,3], key [2,4] and value [2,3]"},
    {"scaled_dot_product_attention f[2,1] f[3,1] f[3,1] b[3,2]", "attn_mask has shape [3,2]"},
    {"scaled_dot_product_attention f[2,1] f[2,1] f[2,1] b[2,2] 0 true", "is_causal"},
    {"scaled_dot_product_attention f[3,1,1] f[2,1,1] f[2,1,1] enable_gqa=true",
     "heads of key [2,1,1]"},
    {"scaled_dot_product_attention f[1,1] f[1,1] f[1,1] dropout_p=2", "dropout_p is 2"},
};

const call_tables layers_tables = {known, TD_COUNT(known), bad, TD_COUNT(bad)};
