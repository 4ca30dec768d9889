#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/empty.h>
#include <torch/nn/module.h>

#include <fulmen/comm/collectives.hpp>
#include <fulmen/tensor/tensors.hpp>

// Checks that copies of a module match, and gives all ranks the same weights.

namespace fulmen::detail {

/// A line for each parameter and buffer. Modules with the same lines can exchange their tensors in order.
std::vector<std::string> describe_tensors(const torch::nn::Module& module);

/// Throws unless the two descriptions are equal.
void require_same_tensors(const std::vector<std::string>& first, const std::vector<std::string>& second,
                          std::string_view owner, std::string_view first_name, std::string_view second_name);

/// Overwrites the tensors with those of `source`. Small ones travel together as bytes, in messages of about 4 MiB.
template <Communicator C>
void broadcast_tensors(C& communicator, std::span<const at::Tensor> tensors, int source = 0) {
  constexpr std::int64_t capacity = 4 << 20;
  const auto bytes = [](const at::Tensor& tensor) { return static_cast<std::int64_t>(tensor.nbytes()); };
  const auto room = [&](const at::Tensor& tensor) { return (bytes(tensor) + 15) / 16 * 16; };  // aligned for any type
  const at::NoGradGuard no_grad;
  while (!tensors.empty()) {
    std::int64_t size = 0;
    std::size_t count = 0;
    do {  // NOLINT(*-avoid-do-while)
      size += room(tensors[count++]);
    } while (count < tensors.size() && size + room(tensors[count]) <= capacity);
    if (const at::Tensor& only = tensors.front(); count == 1 && size > 0) {
      const at::Tensor dense = only.contiguous();
      communicator.broadcast(dense.detach().view(-1).view(at::kByte), source);
      if (communicator.rank() != source)
        dense.is_same(only) ? only.unsafeGetTensorImpl()->bump_version() : void(only.copy_(dense));
      tensors = tensors.subspan(1);
      continue;
    }
    const at::Tensor message = at::empty({size}, tensors.front().options().dtype(at::kByte));
    const auto for_each_view = [&](auto function) {
      for (std::int64_t offset = 0; const at::Tensor& tensor : tensors.first(count)) {
        function(tensor, message.narrow(0, offset, bytes(tensor)).view(tensor.scalar_type()).view(tensor.sizes()));
        offset += room(tensor);
      }
    };
    const bool sends = communicator.rank() == source;
    if (sends) for_each_view([](const at::Tensor& tensor, const at::Tensor& view) { view.copy_(tensor); });
    communicator.broadcast(message, source);
    if (!sends) for_each_view([](const at::Tensor& tensor, const at::Tensor& view) { tensor.copy_(view); });
    tensors = tensors.subspan(count);
  }
}

template <Communicator C>
void broadcast_module(C& communicator, const torch::nn::Module& module, std::string_view owner) {
  const std::vector<std::string> own = describe_tensors(module);
  const State first = broadcast_state(communicator, own, 0);
  require_same_tensors(first.as<std::vector<std::string>>(), own, owner, "rank 0",
                       fmt::format("rank {}", communicator.rank()));
  broadcast_tensors(communicator, defined_only(module.parameters()));
  broadcast_tensors(communicator, defined_only(module.buffers()));
}

}  // namespace fulmen::detail
