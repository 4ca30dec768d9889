#pragma once

#include <future>
#include <map>
#include <string>

#include <fulmen/tensor/state.hpp>

namespace fulmen::detail {

/// Copies states to the host, each into the memory of the one before, since new memory takes several times as long.
class Staging {
 public:
  /// Gets the memory for a state like this one on another thread, so that the first copy is as quick as the rest.
  void reserve(const State& state);

  /// The earlier copy must no longer be in use.
  State copy(const State& state);

 private:
  using Memory = std::multimap<std::string, at::Tensor>;  // by layout

  static bool is_plain(const at::Tensor& tensor);
  static std::string layout_of(const at::Tensor& tensor);

  static at::Tensor room_for(const at::Tensor& tensor);

  Memory memory_;
  std::shared_future<Memory> reserved_;
};

}  // namespace fulmen::detail
