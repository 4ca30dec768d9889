#include <algorithm>
#include <cstddef>
#include <cstring>
#include <utility>

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/flatten_dense_tensors.h>
#include <ATen/ops/unflatten_dense_tensors.h>

#include <fulmen/tensor/buffers_before.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail {

namespace {

/// The buffers of one type and device, each joined into one vector, so that a GPU needs few kernels.
struct JoinedBuffers {
  at::TensorList buffers;
  at::Tensor now, before, spoiled;
};

void copy_each(at::TensorList to, at::TensorList from) {
  for_each_alike(to, [&](at::TensorList alike) {
    at::_foreach_copy_(alike, from.slice(static_cast<std::size_t>(alike.data() - to.data()), alike.size()));
  });
}

/// Restores the spoiled numbers on their device, so the host does not wait. Returns whether there were any.
at::Tensor restore_spoiled(at::TensorList buffers, at::TensorList before, const at::Tensor& loss, c10::Device device) {
  std::vector<JoinedBuffers> parts;
  at::Tensor any;
  const bool has_loss = loss.defined() && (device.is_cpu() || !loss.is_cpu());
  const at::Tensor loss_is_finite = has_loss ? loss.isfinite().all().to(device) : at::Tensor{};
  for_each_alike(buffers, [&](at::TensorList alike) {
    const auto first = static_cast<std::size_t>(alike.data() - buffers.data());
    JoinedBuffers& part = parts.emplace_back(JoinedBuffers{
        alike, at::flatten_dense_tensors(alike), at::flatten_dense_tensors(before.slice(first, alike.size())), {}});
    if (!is_inexact(part.now)) return;
    // A mask holds minus infinity by design, so that counts only with a bad loss, and a running minimum begins at
    // infinity.
    at::Tensor is_wrong = part.now.isposinf();
    if (has_loss) is_wrong = is_wrong.logical_or(part.now.isneginf().gt(loss_is_finite.to(part.now.device())));
    part.spoiled = part.now.isnan().gt(part.before.isnan()).logical_or(is_wrong.logical_and(part.before.isfinite()));
    any = any.defined() ? any.logical_or(part.spoiled.any().to(device)) : part.spoiled.any().to(device);
  });
  const at::Tensor all = any.gt(has_loss ? loss_is_finite : any);
  for (const JoinedBuffers& part : parts) {
    const at::Tensor here = all.to(part.now.device());
    const at::Tensor mended =
        part.before.where(part.spoiled.defined() ? part.spoiled.logical_or(here) : here, part.now);
    copy_each(part.buffers, at::unflatten_dense_tensors(mended, part.buffers));
  }
  return any;
}

}  // namespace

void BuffersBefore::keep(const torch::nn::Module& module, std::int64_t epoch) {
  if (std::exchange(epoch_, epoch) != epoch) list(module);
  if (!buffers_.empty()) copy();
}

void BuffersBefore::put_back() {
  for (const Buffer& buffer : buffers_) {
    if (buffer.may_have_changed() && buffer.fits()) buffer.live.variable_data().copy_(buffer.before);
  }
}

bool BuffersBefore::Buffer::fits() const {
  return before.defined() && before.sizes() == live.sizes() && before.dtype() == live.dtype() &&
         before.device() == live.device();
}

bool BuffersBefore::Buffer::may_have_changed() const {
  return live.nbytes() <= small_bytes || live._version() != version || live.const_data_ptr() != memory;
}

bool BuffersBefore::Buffer::is_surely_sound() const {
  if (!is_plain()) return !is_inexact(live) || (live.is_cpu() && is_finite(live));
  return is_finite(live) || std::memcmp(live.const_data_ptr(), before.const_data_ptr(), live.nbytes()) == 0;
}

void BuffersBefore::list(const torch::nn::Module& module) {
  buffers_.clear();
  std::vector<at::Tensor> all = module.buffers();
  for (const at::Tensor& parameter : defined_only(module.parameters())) {  // a running average may be kept in one
    if (!parameter.requires_grad() && parameter.layout() == at::kStrided && parameter.nbytes() <= small_bytes)
      all.push_back(parameter);
  }
  for (const at::Tensor& buffer : distinct(defined_only(all))) {
    const bool is_ordinary = buffer.layout() == at::kStrided && !buffer.is_nested() && !buffer.is_meta() &&
                             !buffer.is_quantized() && !buffer.is_inference() && !buffer.is_conj() &&
                             !buffer.is_neg() && (!is_inexact(buffer) || buffer.itemsize() > 1);
    if (is_ordinary && at::has_internal_overlap(buffer) != at::MemOverlap::Yes) buffers_.push_back({buffer});
  }
  std::ranges::stable_sort(buffers_, {}, [](const Buffer& each) { return each.live.scalar_type(); });
}

void BuffersBefore::copy() {
  std::vector<at::Tensor> from;
  std::vector<at::Tensor> to;
  for (Buffer& buffer : buffers_) {
    if (!buffer.fits()) {
      buffer.before = buffer.live.detach().clone();
    } else if (!buffer.may_have_changed() || buffer.live.numel() == 0) {
      continue;
    } else if (buffer.is_plain()) {
      std::memcpy(buffer.before.mutable_data_ptr(), buffer.live.const_data_ptr(), buffer.live.nbytes());
    } else {
      from.push_back(buffer.live.variable_data());
      to.push_back(buffer.before);
    }
    buffer.version = buffer.live._version();
    buffer.memory = buffer.live.const_data_ptr();
  }
  copy_each(to, from);
}

at::Tensor BuffersBefore::find_and_restore(const at::Tensor& loss) {
  const auto is_compared = [](const Buffer& each) {
    return each.may_have_changed() && each.fits() && each.live.numel() > 0;
  };
  const auto suspect =
      std::ranges::find_if(buffers_, [&](const Buffer& each) { return is_compared(each) && !each.is_surely_sound(); });
  if (suspect == buffers_.end()) return {};
  std::vector<at::Tensor> now;
  std::vector<at::Tensor> before;
  for (const Buffer& buffer : buffers_) {
    if (!is_compared(buffer) || buffer.live.is_cpu() != suspect->live.is_cpu()) continue;
    now.push_back(as_real(buffer.live.variable_data()));
    before.push_back(as_real(buffer.before));
  }
  return restore_spoiled(now, before, loss, suspect->live.device());
}

BuffersBefore::BuffersBefore() = default;
BuffersBefore::BuffersBefore(BuffersBefore&&) noexcept = default;
BuffersBefore& BuffersBefore::operator=(BuffersBefore&&) noexcept = default;
BuffersBefore::~BuffersBefore() = default;

}  // namespace fulmen::detail
