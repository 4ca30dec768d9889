#pragma once

// What a recording depends on and can be seen without running the step.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/nn/module.h>

#include <fulmen/capture/parts.hpp>

namespace fulmen::detail::capture {

inline void note_address(const void* address, Parts& parts) { parts.note(std::bit_cast<std::uintptr_t>(address)); }

inline void note_layout(const at::Tensor& tensor, Parts& parts) {
  parts.note(tensor.key_set().raw_repr());
  parts.note(tensor.scalar_type());
  parts.note(tensor.dim());
  parts.rest.insert(parts.rest.end(), tensor.sizes().begin(), tensor.sizes().end());
  if (tensor.layout() != c10::kStrided) return;
  parts.rest.insert(parts.rest.end(), tensor.strides().begin(), tensor.strides().end());
}

/// Looks at a module before each step.
class ModuleWatch {
 public:
  /// Notes each submodule's mode, where each parameter and buffer lies, and whether it requires a gradient.
  void note(const torch::nn::Module& module, Parts& parts) {
    const std::size_t first = parts.rest.size();
    note_modes(module, parts);
    if (const auto modes = std::span{parts.rest}.subspan(first); !std::ranges::equal(modes, modes_)) {
      modes_.assign(modes.begin(), modes.end());
      tensors_ = module.parameters();  // too slow for every step
      for (const at::Tensor& buffer : module.buffers()) tensors_.push_back(buffer);
    }
    for (const at::Tensor& tensor : tensors_) {
      note_layout(tensor, parts);
      parts.note(tensor.requires_grad());
      if (!tensor.has_storage()) continue;
      note_address(tensor.storage().unsafeGetStorageImpl(), parts);
      parts.note(tensor.storage_offset());
    }
    parts.note(c10::impl::tls_local_dispatch_key_set().excluded_.raw_repr());  // the host's own autocast
  }

  /// Whether the bytes of the module's object differ from the last time. They show its plain members.
  bool changed(std::span<const std::byte> object) {
    if (bytes_.size() == object.size() && std::memcmp(bytes_.data(), object.data(), object.size()) == 0) return false;
    stirred_.resize(object.size());
    for (std::size_t i = 0; i < std::min(bytes_.size(), object.size()); ++i) {
      if (bytes_[i] != object[i] && !stirred_[i]) stirred_[i] = news_ = true;
    }
    bytes_.assign(object.begin(), object.end());
    modes_.clear();
    return true;
  }

  /// Whether a byte has changed that never had before. A counter soon stops being news. Each piece is told once.
  bool take_news() { return std::exchange(news_, false); }

  /// Makes the next change of each byte news again.
  void forget_changes() { stirred_.clear(); }

 private:
  static void note_modes(const torch::nn::Module& module, Parts& parts) {  // NOLINT(misc-no-recursion)
    note_address(&module, parts);
    parts.note(module.is_training());
    for (const auto& child : module.children()) note_modes(*child, parts);
  }

  Signature modes_;
  std::vector<at::Tensor> tensors_;
  std::vector<std::byte> bytes_;
  std::vector<bool> stirred_;
  bool news_ = false;
};

}  // namespace fulmen::detail::capture
