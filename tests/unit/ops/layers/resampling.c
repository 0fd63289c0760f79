/* Resizing, sampling and patches: values and gradients that PyTorch gives, and bad calls. */
#include "tests/unit/ops/layers/tables.h"

static const known_call known[] = {
    {"interpolate float32:[1,1,3]{1,2,3} 5", "float32:[1,1,5]{1,1,2,2,3}",
     "float32:[1,1,3]{2,2,1}"},
    {"interpolate float32:[1,1,3]{1,2,3} 5 mode=nearest-exact", "float32:[1,1,5]{1,1,2,3,3}",
     "float32:[1,1,3]{2,1,2}"},
    {"interpolate uint8:[1,1,1,4]{1,2,3,4} scale_factor=[1,2.1]",
     "uint8:[1,1,1,8]{1,1,2,2,3,3,4,4}"},
    /* A factor counts as given, unless it is recomputed from the sizes. */
    {"interpolate float32:[1,1,3]{1,2,8} scale_factor=1.5 mode=linear",
     "float32:[1,1,4]{1,1.5,3,7}", "float32:[1,1,3]{1.5,1.5,1}"},
    {"interpolate float32:[1,1,3]{1,2,8} scale_factor=1.5 mode=linear "
     "recompute_scale_factor=true",
     "float32:[1,1,4]{1,1.625,4.25,8}", "float32:[1,1,3]{1.375,1.25,1.375}"},
    {"interpolate float32:[1,1,2,3]{-1,1,-5,4,7,-4} [3,2] mode=bilinear align_corners=true",
     "float32:[1,1,3,2]{-1,-5,1.5,-4.5,4,-4}", "float32:[1,1,2,3]{1.5,0,1.5,1.5,0,1.5}"},
    {"interpolate float32:[1,1,2,3]{-6,-6,-8,4,1,-7} [1,5] mode=bicubic",
     "float32:[1,1,1,5]{-0.856,-1.222,-2.5,-5.668,-7.98}",
     "float32:[1,1,2,3]{0.818,0.864,0.818,0.818,0.864,0.818}"},
    {"interpolate float32:[1,1,2,2,2]{-1,8,3,0,-3,-5,0,-2} [3,1,2] mode=trilinear",
     "float32:[1,1,3,1,2]{1,4,-0.25,0.25,-1.5,-3.5}",
     "float32:[1,1,2,2,2]{0.75,0.75,0.75,0.75,0.75,0.75,0.75,0.75}"},
    {"interpolate float32:[1,1,1,7]{-8,0,0,-2,-3,1,1} [1,2] mode=bilinear antialias=true",
     "float32:[1,1,1,2]{-2.209302,-0.5813953}",
     "float32:[1,1,1,7]{0.2093023,0.3023256,0.3255814,0.3255814,0.3255814,0.3023256,0.2093023}"},
    {"interpolate float32:[1,1,2,7]{3,-6,2,4,8,-1,-3,-1,7,0,-6,1,-8,1} [3,2] mode=bicubic "
     "antialias=true",
     "float32:[1,1,3,2]{0.6185541,2.323253,0.7996055,-0.4916097,0.9806569,-3.306473}",
     "float32:[1,1,2,7]{0.3090515,0.4377396,0.495916,0.5145858,0.495916,0.4377396,0.3090515,"
     "0.3090515,0.4377396,0.495916,0.5145858,0.495916,0.4377396,0.3090515}"},
    {"interpolate float32:[1,1,5]{1,8,-2,5,5} 2 mode=area", "float32:[1,1,2]{2.333333,2.666667}",
     "float32:[1,1,5]{0.3333333,0.3333333,0.6666667,0.3333333,0.3333333}"},
    /* Bytes are rounded and clamped after each dimension. */
    {"interpolate uint8:[1,1,2,3]{0,255,3,90,7,250} [3,5] mode=bicubic",
     "uint8:[1,1,3,5]{0,124,255,116,0,49,79,131,135,128,107,33,0,153,255}"},
    {"interpolate uint8:[1,1,2,5]{0,255,3,8,1,90,7,250,4,99} [3,2] mode=bilinear antialias=true",
     "uint8:[1,1,3,2]{105,16,97,53,89,90}"},
    {"grid_sample float32:[1,1,2,3]{1,2,4,8,16,32} "
     "float32:[1,1,3,2]{-0.25,0.125,1.25,-0.75,-2.75,1.5} bilinear zeros false",
     "float32:[1,1,1,3]{8.734375,0.375,0}",
     "float32:[1,1,2,3]{0.140625,0.234375,0.09375,0.234375,0.390625,0} "
     "float32:[1,1,3,2]{8.0625,11.375,-4.5,0.5,0,0}"},
    {"grid_sample float32:[1,1,2,3]{1,2,4,8,16,32} "
     "float32:[1,1,3,2]{-0.25,0.125,1.25,-0.75,-2.75,1.5} bilinear border true",
     "float32:[1,1,1,3]{8.640625,7.5,8}",
     "float32:[1,1,2,3]{0.109375,0.328125,0.875,1.140625,0.421875,0.125} "
     "float32:[1,1,3,2]{4.9375,6.125,0,14,0,0}"},
    {"grid_sample float32:[1,1,2,3]{1,2,4,8,16,32} "
     "float32:[1,1,3,2]{-0.25,0.125,1.25,-0.75,-2.75,1.5} bilinear reflection false",
     "float32:[1,1,1,3]{8.734375,4,32}",
     "float32:[1,1,2,3]{0.140625,0.234375,1,0.234375,0.390625,1} "
     "float32:[1,1,3,2]{8.0625,11.375,0,0,0,0}"},
    {"grid_sample float32:[1,1,2,3]{1,2,4,8,16,32} "
     "float32:[1,1,3,2]{-0.25,0.125,1.25,-0.75,-2.75,1.5} nearest reflection true",
     "float32:[1,1,1,3]{16,4,32}", "float32:[1,1,2,3]{0,0,1,0,1,1} float32:[1,1,3,2]{0,0,0,0,0,0}"},
    {"grid_sample float32:[1,1,2,3]{1,2,4,8,16,32} "
     "float32:[1,1,3,2]{-0.25,0.125,1.25,-0.75,-2.75,1.5} bicubic zeros true",
     "float32:[1,1,1,3]{9.430404,6.230175,-0.2434845}",
     "float32:[1,1,2,3]{0.1373308,0.3467152,0.7963049,0.1455023,0.5802906,0.02976394} "
     "float32:[1,1,3,2]{6.363793,6.920317,-7.246445,13.26393,-1.62323,0.1277161}"},
    {"grid_sample float32:[1,1,2,3]{1,2,4,8,16,32} "
     "float32:[1,1,3,2]{-0.25,0.125,1.25,-0.75,-2.75,1.5} bicubic reflection false",
     "float32:[1,1,1,3]{7.777678,0.06506348,33.3125}",
     "float32:[1,1,2,3]{0.1298532,0.1765208,1.194602,0.2304983,0.4089284,0.8595967} "
     "float32:[1,1,3,2]{8.087929,10.94893,-0.02636719,10.93066,-13.5,-21.86133}"},
    /* Halves round to even, and what lies outside is 0 even beside an infinity. */
    {"grid_sample float32:[1,1,1,3]{inf,2,4} float32:[1,1,3,2]{0.5,0,-3,0,1e+30,0} nearest "
     "align_corners=true",
     "float32:[1,1,1,3]{4,0,0}", "float32:[1,1,1,3]{0,0,1} float32:[1,1,3,2]{0,0,0,0,0,0}"},
    {"grid_sample float32:[1,1,2,2,2]{1,5,6,-3,-1,1,0,-7} float32:[1,1,1,1,3]{0.25,-0.125,0.75}",
     "float32:[1,1,1,1,1]{-1.242188}",
     "float32:[1,1,2,2,2]{0,0,0,0,0.1171875,0.3515625,0.0703125,0.2109375} "
     "float32:[1,1,1,1,3]{-1.03125,-4.3125,1.65625}"},
    {"affine_grid float32:[1,2,3]{-6,-7,6,0,8,7} [1,1,2,4]",
     "float32:[1,2,4,2]{14,3,11,3,8,3,5,3,7,11,4,11,1,11,-2,11}", "float32:[1,2,3]{0,0,8,0,0,8}"},
    {"affine_grid float32:[1,3,4]{2,-4,-2,-6,5,-2,6,0,-3,3,5,2} [1,1,2,1,2] true",
     "float32:[1,2,1,2,3]{-6,-11,0,-2,-1,-6,-10,1,10,-6,11,4}",
     "float32:[1,3,4]{0,0,0,4,0,0,0,4,0,0,0,4}"},
    {"unfold float32:[2,2,3]{-2,2,-5,-7,-1,0,-1,-5,2,-3,1,6} [1,2] [1,2] [0,1] [1,2]",
     "float32:[4,4]{0,2,0,-1,2,0,-1,0,0,-5,0,1,-5,0,1,0}",
     "float32:[2,2,3]{0,2,0,0,2,0,0,2,0,0,2,0}"},
    {"fold float32:[4,4]{-8,-7,3,-6,1,2,-8,2,1,2,-4,5,-6,1,-2,6} [2,3] 2 1 [1,0] [2,1]",
     "float32:[1,2,3]{1,-4,1,3,-14,2}", "float32:[4,4]{0,0,1,1,0,0,1,1,1,1,0,0,1,1,0,0}"},
    {"unfold_dim float32:[5,2]{1,-4,0,4,-3,2,-8,3,-7,6} 0 3 2",
     "float32:[2,2,3]{1,0,-3,-4,4,2,-3,-8,-7,2,3,6}", "float32:[5,2]{1,1,1,1,2,2,1,1,1,1}"},
    {"pixel_shuffle int64:[4,1,2]{0,1,2,3,4,5,6,7} 2", "int64:[1,2,4]{0,2,1,3,4,6,5,7}"},
    {"pixel_unshuffle int64:[1,2,4]{0,1,2,3,4,5,6,7} 2", "int64:[4,1,2]{0,2,1,3,4,6,5,7}"},
};

static const bad_call bad[] = {
    {"interpolate f[2,2] 3", "input has shape [2,2]"},
    {"interpolate f[1,1,2]", "either size or scale_factor"},
    {"interpolate f[1,1,2] 3 2", "either size or scale_factor"},
    {"interpolate f[1,1,2] [3,3]", "size has 2 numbers, but input [1,1,2] needs 1"},
    {"interpolate f[1,1,2] 0", "size 0 is not positive"},
    {"interpolate f[1,1,2] scale_factor=0.25", "gives input [1,1,2] a size of 0"},
    {"interpolate f[1,1,2] scale_factor=nan", "scale_factor nan"},
    {"interpolate f[1,1,2] 3 mode=bilinear", "mode bilinear needs 4 dimensions"},
    {"interpolate f[1,1,2] 3 align_corners=false", "mode nearest takes no align_corners"},
    {"interpolate f[1,1,2] 3 mode=linear antialias=true",
     "antialias needs mode bilinear or bicubic"},
    {"interpolate f[1,1,2] 3 recompute_scale_factor=true", "needs scale_factor, not size"},
    {"interpolate i3[1,1,2] 3 mode=linear", "must be floating point"},
    {"grid_sample f[1,2,2] f[1,2,1]", "input has shape [1,2,2]"},
    {"grid_sample f[1,1,2,2] f[2,1,1,2]", "grid has shape [2,1,1,2]"},
    {"grid_sample f[1,1,2,2,2] f[1,1,1,1,3] bicubic", "mode bicubic needs 4 dimensions"},
    {"affine_grid f[1,2,3] [1,1,2]", "size is [1,1,2]"},
    {"affine_grid f[1,2,2] [1,1,2,2]", "theta has shape [1,2,2]"},
    {"unfold f[1,2,2] 3", "a patch spans 3, but the image has only 2"},
    {"unfold f[2,2] 1", "input has shape [2,2]"},
    {"fold f[4,3] 3 2", "a multiple of 4 values for each of 4 patches"},
    {"unfold_dim f[3] 0 4 1", "size is 4, but must be from 0 to 3"},
    {"unfold_dim f[3] 0 1 0", "step 0 is not positive"},
    {"pixel_shuffle f[3,1,1] 2", "3 channels are not a multiple of the square of 2"},
    {"pixel_shuffle f[4,1,1] 0", "the factor 0 is not positive"},
    {"pixel_unshuffle f[1,2,3] 2", "are not multiples of 2"},
};

const call_tables resampling_tables = {known, TD_COUNT(known), bad, TD_COUNT(bad)};
