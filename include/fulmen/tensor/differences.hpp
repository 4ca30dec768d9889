#pragma once

#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>

#include <fulmen/tensor/state.hpp>
#include <fulmen/tensor/tensors.hpp>

// Copies and compares states.

namespace fulmen::detail {

/// Whether type, shape and every bit agree.
bool same_tensor(const at::Tensor& left, const at::Tensor& right);

/// The state with `transform(tensor)` in place of each tensor.
State transform_tensors(const State& state, const TensorTransform& transform);

/// A state whose tensors are copies, on the host.
State deep_copy(const State& state);

/// The bytes of all its tensors.
std::int64_t tensor_bytes(const State& state);

/// A hash of a whole state, by which ranks can compare their states without sending them.
std::uint64_t digest_of(const State& state);

/// One place where two states differ.
struct Difference {
  State::List path;  ///< Keys of dictionaries and indices of lists.
  State before;
  State after;
};

bool have_same_keys(const State& left, const State& right);

/// Whether both hold the same number, string or tensor, bit for bit. Lists and dictionaries never do.
bool same_leaf(const State& left, const State& right);

/// The innermost places that differ. A list of another length or a dictionary with other keys differs as a whole.
std::vector<Difference> differences(const State& before, const State& after);

/// What `apply_patch` needs to make `after` of `before`.
State patch_between(const State& before, const State& after);

/// The place that a path names. A dictionary gets the key if it lacks it.
State& place_in(State& state, const State::List& path);

void apply_patch(State& state, const State& patch);

}  // namespace fulmen::detail
