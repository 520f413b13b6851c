#pragma once

#include <map>

#include "formats/lazy_tensor.hpp"
#include "formats/weight_files.hpp"
#include "model/model_spec.hpp"

namespace peftrun {

// Published models store a convolution each for q, k and v. transformers joins them, and saves either that
// `conv1d`, or three equal parts of it, whatever their sizes were. This takes any of these out of `stored`,
// and returns the tensors of q_conv1d, k_conv1d and v_conv1d. Those that do not add up are left where they
// are.
std::map<std::string, LazyTensor> take_qkv_convolutions(StoredTensors& stored, const ModelSpec& spec);

}  // namespace peftrun
