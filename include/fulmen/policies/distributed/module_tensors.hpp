#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <torch/nn/module.h>

namespace fulmen::detail {

/// A line for each parameter and buffer. Modules with the same lines can exchange their tensors in order.
std::vector<std::string> describe_tensors(const torch::nn::Module& module);

/// Throws unless the two descriptions are equal.
void require_same_tensors(const std::vector<std::string>& first, const std::vector<std::string>& second,
                          std::string_view owner, std::string_view first_name, std::string_view second_name);

}  // namespace fulmen::detail
