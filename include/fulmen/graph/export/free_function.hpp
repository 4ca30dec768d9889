#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include <ATen/ops/arange.h>
#include <ATen/ops/zeros_like.h>

#include <fulmen/graph/export/points.hpp>
#include <fulmen/graph/export/recording.hpp>

namespace fulmen::detail::graph {

/// A function, some dimensions of whose inputs may have any size.
class FreeFunction {
 public:
  Forward forward;
  Tensors examples;
  std::vector<std::string> names{};              ///< Of the free dimensions.
  std::vector<std::vector<std::size_t>> dims{};  ///< For each dimension of each input, its place among those or `none`.
  Point example{};
  StandIns stand_ins{};
  std::string error{};  ///< The latest that the function has thrown.

  /// False if the function itself takes no such sizes.
  bool run(Recording& recording, const Point& point, const Path* known = nullptr) {
    // The examples' integers may be indices, which only 0 is at all sizes.
    for (const bool clears_integers : {false, true}) {
      try {
        recording.run(forward, inputs_at(point, clears_integers), known);
        return true;
      } catch (const Unrecordable&) {
        throw;
      } catch (const c10::Error& thrown) {
        error = thrown.msg();
      } catch (const std::exception& thrown) {
        error = thrown.what();
      }
      if (std::ranges::all_of(examples, &at::Tensor::is_floating_point)) break;
    }
    return false;
  }

 private:
  [[nodiscard]] Tensors inputs_at(const Point& point, bool clears_integers) const {
    Tensors inputs = examples;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      at::Tensor& input = inputs[i];
      for (Index d = 0; const std::size_t free : dims[i]) {
        if (free != none) input = input.index_select(d, at::arange(point[free]) % input.size(d));
        ++d;
      }
      if (clears_integers && !input.is_floating_point()) input = at::zeros_like(input);
    }
    return inputs_like(inputs);
  }
};

}  // namespace fulmen::detail::graph
