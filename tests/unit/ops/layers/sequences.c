/* Recurrent layers and bags of embeddings: values and gradients that PyTorch gives, and bad calls.
 */
#include "tests/unit/ops/layers/tables.h"

static const known_call known[] = {
    {"lstm float32:[3,1,1]{-0.5,-0.875,0.375} float32:[1,1,1]{-0.75},float32:[1,1,1]{1} "
     "float32:[4,1]{-1,0.125,0.375,-0.75},float32:[4,1]{-0.75,0.75,0.5,-0.25},float32:[0.125,"
     "0.5,-0.125,0.875],float32:[0.5,-0.625,-0.75,-0.625] true 1 0 false false false",
     "float32:[3,1,1]{-0.2824425,-0.5232674,-0.3619438} float32:[1,1,1]{-0.3619438} "
     "float32:[1,1,1]{-0.8471658}",
     "float32:[3,1,1]{0.2417323,0.1996321,0.1974163} float32:[1,1,1]{0.2990949} "
     "float32:[1,1,1]{0.2622123} float32:[4,1]{0.07791227,-0.06790372,-0.1260729,0.1171141} "
     "float32:[4,1]{0.1122004,-0.08862073,-0.171897,0.204328} "
     "float32:[-0.1977605,0.0694042,0.3127433,-0.4200879] "
     "float32:[-0.1977605,0.0694042,0.3127433,-0.4200879]"},
    /* With a projection. */
    {"lstm float32:[2,1,1]{0.375,1} float32:[1,1,1]{0.625},float32:[1,1,2]{0.625,0.75} "
     "float32:[8,1]{-0.75,-0.25,0.125,0.875,0.625,-0.625,-0.375,0.375},float32:[8,1]{-0.375,"
     "-0.375,-0.5,0.25,0.875,0.25,0,-1},float32:[1,2]{-0.375,-1} false 1 0 false false false",
     "float32:[2,1,1]{-0.2376548,-0.07778018} float32:[1,1,1]{-0.07778018} "
     "float32:[1,1,2]{0.4233644,0.02578133}",
     "float32:[2,1,1]{0.04901876,0.03931317} float32:[1,1,1]{-0.03884778} "
     "float32:[1,1,2]{-0.08324652,-0.4527099} float32:[8,1]{-0.02237143,0.1008927,-0.02734103,"
     "-0.1079966,-0.05231624,-0.3069238,-0.05090721,-0.03777462} "
     "float32:[8,1]{-0.01563646,-0.01406326,-0.01453271,-0.06676729,-0.01691469,-0.1444817,"
     "-0.01592739,-0.05176954} float32:[1,2]{0.3584142,0.1541891}"},
    {"gru float32:[1,3,1]{0.125,-0.625,-0.625} float32:[2,1,1]{0.875,0.875} "
     "float32:[3,1]{1,-0.75,1},float32:[3,1]{-0.125,0.625,0.125},float32:[0.375,-0.125,-0.375],"
     "float32:[-1,-0.875,0.25],float32:[3,1]{0.75,0.125,1},float32:[3,1]{0.75,0.75,0.5},"
     "float32:[-0.5,0,0.375],float32:[0.25,-0.5,0.625] true 1 0 false true true",
     "float32:[1,3,2]{0.2429804,0.556397,-0.3375365,0.344529,-0.6107194,0.5788537} "
     "float32:[2,1,1]{-0.6107194,0.556397}",
     "float32:[1,3,1]{1.180717,1.080521,1.423676} float32:[2,1,1]{0.9450584,1.753969} "
     "float32:[3,1]{-0.006968518,-0.2078176,-0.2891316} "
     "float32:[3,1]{0.08002744,0.4094475,0.3374826} float32:[0.1200955,0.8259736,1.791325] "
     "float32:[0.1200955,0.8259736,0.5426069] float32:[3,1]{-0.2590395,-0.3149987,-1.043642} "
     "float32:[3,1]{0.3382415,0.344436,0.6413501} float32:[0.4773327,0.3911795,1.986077] "
     "float32:[0.4773327,0.3911795,0.9300121]"},
    /* The second layer reads both directions of the first. */
    {"rnn_tanh float32:[2,1,1]{-0.75,-0.5} float32:[4,1,1]{-0.375,0.125,0.375,-0.25} "
     "float32:[1,1]{0.375},float32:[1,1]{-0.75},float32:[1,1]{-0.75},float32:[1,1]{0.5},"
     "float32:[1,2]{-0.375,0.25},float32:[1,1]{0.375},float32:[1,2]{0.25,-0.375},float32:[1,"
     "1]{0.125} false 2 0.5 false true false",
     "float32:[2,1,2]{0.2932403,-0.2642813,0.2750857,-0.2278514} "
     "float32:[4,1,1]{-0.1853332,0.6459311,0.2750857,-0.2642813}",
     "float32:[2,1,1]{-0.04563611,0.08102936} float32:[4,1,1]{0.1272015,-0.07382599,0.4615601,"
     "0.1322896} float32:[1,1]{0.1668143} float32:[1,1]{0.06360076} float32:[1,1]{0.09179064} "
     "float32:[1,1]{-0.02831478} float32:[1,2]{-0.1713086,1.175455} float32:[1,1]{0.7326103} "
     "float32:[1,2]{-0.1961413,1.036388} float32:[1,1]{-0.4765165}"},
    {"rnn_relu float32:[3,1,1]{1,-3,2} float32:[1,1,1]{1} float32:[1,1]{2},float32:[1,1]{0.5} "
     "false 1 0 false false false",
     "float32:[3,1,1]{2.5,0,4} float32:[1,1,1]{4}",
     "float32:[3,1,1]{2,0,2} float32:[1,1,1]{0.5} float32:[1,1]{3} float32:[1,1]{1}"},
    {"lstm_cell float32:[1,1]{-1} float32:[1,1]{-1},float32:[1,1]{1} "
     "float32:[4,1]{-0.75,0.375,-0.625,-0.375} float32:[4,1]{-0.375,0.875,-0.75,-0.625} "
     "float32:[-0.375,0.875,-0.125,0.125] float32:[0.5,-0.125,0.875,-0.125]",
     "float32:[1,1]{0.5936457} float32:[1,1]{1.132977}",
     "float32:[1,1]{-0.0760546} float32:[1,1]{-0.07234397} float32:[1,1]{0.09400651} "
     "float32:[4,1]{-0.04189022,-0.05851523,-0.01073468,-0.1596559} "
     "float32:[4,1]{-0.04189022,-0.05851523,-0.01073468,-0.1596559} "
     "float32:[0.04189022,0.05851523,0.01073468,0.1596559] "
     "float32:[0.04189022,0.05851523,0.01073468,0.1596559]"},
    {"gru_cell float32:[1,1]{0.125} float32:[1,1]{0.375} float32:[3,1]{-0.125,0.25,1} "
     "float32:[3,1]{0.75,0.5,1} float32:[0.5,0.25,0.125] float32:[0.75,0.625,-1]",
     "float32:[1,1]{0.216531}",
     "float32:[1,1]{0.2667765} float32:[1,1]{0.9843954} "
     "float32:[3,1]{-0.002704125,0.01483839,0.02929946} "
     "float32:[3,1]{-0.008112374,0.04451517,0.07206729} float32:[-0.021633,0.1187071,0.2343956] "
     "float32:[-0.021633,0.1187071,0.1921794]"},
    {"embedding_bag int64:[2,2]{0,1,2,2} float32:[3,2]{1,9,4,2,4,-3} padding_idx=1",
     "float32:[2,2]{1,9,4,-3}", "float32:[3,2]{1,1,0,0,1,1}"},
    {"embedding_bag int64:[0,2,1] float32:[3,2]{1,9,4,2,4,-3} int64:[0,2,2] mode=sum "
     "per_sample_weights=float32:[2,3,-1]",
     "float32:[3,2]{14,9,0,0,-4,-2}", "float32:[3,2]{2,2,-1,-1,3,3} float32:[10,1,6]"},
    /* The first of equal values gets the gradient, and NaN wins only in first place. */
    {"embedding_bag int64:[0,2,1,2] float32:[3,2]{1,9,4,2,4,-3} int64:[0,3,3,4] mode=max "
     "include_last_offset=true",
     "float32:[3,2]{4,9,0,0,4,-3}", "float32:[3,2]{0,1,0,0,2,1}"},
    {"embedding_bag int64:[2,2]{0,1,1,0} float32:[2,1]{nan,2} mode=max", "float32:[2,1]{nan,2}",
     "float32:[2,1]{1,1}"},
};

static const bad_call bad[] = {
    {"gru f[2,1] f[1,1,1] f[3,1],f[3,1] false 1 0 false false false",
     "must be [time,batch,features]"},
    {"gru f[0,1,1] f[1,1,1] f[3,1],f[3,1] false 1 0 false false false", "at least one time"},
    {"gru f[2,1,1] f[1,2,1] f[3,1],f[3,1] false 1 0 false false false",
     "hx has shape [1,2,1], but must have [1,1,1]"},
    {"gru f[2,1,2] f[1,1,1] f[3,1],f[3,1] false 1 0 false false false",
     "w_ih has shape [3,1], but must have [3,2]"},
    {"gru f[2,1,1] f[1,1,1] f[3,1],f[3,1] true 1 0 false false false",
     "params has 2 tensors, but needs 4"},
    {"gru f[2,1,1] f[1,1,1] f[3,1],f[3,1] false 0 0 false false false", "num_layers is 0"},
    {"gru f[2,1,1] f[1,1,1] f[3,1],f[3,1] false 9223372036854775807 0 false true false",
     "params has 2 tensors"},
    {"gru f[2,1,1] f[1,1,1] f[3,1],f[3,1] false 1 2 false false false",
     "dropout 2 is not between 0 and 1"},
    {"lstm f[2,1,1] f[1,1,1] f[4,1],f[4,1] false 1 0 false false false",
     "hx must be 2 tensors, not 1"},
    {"lstm_cell f[1,1] f[1,1],f[1,2] f[8,1] f[8,1]", "there is no projection"},
    {"gru_cell f[1,1] float64:[[1]] f[3,1] f[3,1]", "hx is float64, but input is float32"},
    {"embedding_bag [0,1] f[2,2]", "a vector with offsets, or a matrix without"},
    {"embedding_bag [0,1] f[2,2] [1]", "offsets start at 1, not 0"},
    {"embedding_bag [0,1] f[2,2] [0,2,1]", "not in ascending order"},
    {"embedding_bag [0,1] f[2,2] [0,3]", "offsets end at 3, but input has 2 entries"},
    {"embedding_bag [0,1] f[2,2] [0,1] include_last_offset=true", "offsets end at 1"},
    {"embedding_bag [[0,2]] f[2,2]", "index 2"},
    {"embedding_bag [[0,1]] f[2,2] padding_idx=2", "padding_idx 2 is out of range"},
    {"embedding_bag [[0,1]] f[2,2] per_sample_weights=f[1,2]", "needs mode sum, not mean"},
};

const call_tables sequences_tables = {known, TD_COUNT(known), bad, TD_COUNT(bad)};
