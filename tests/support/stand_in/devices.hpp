#pragma once

// Two stand-in GPUs, which a LibTorch without CUDA takes for CUDA's. They refuse to mix their tensors, to let the host
// read them and to let streams race, and count what would make the host wait. Including this installs them.

#include <atomic>
#include <memory>

#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include "kernels.hpp"

namespace stand_in {

/// An event is the clock of the stream that has recorded it.
struct Streams : c10::impl::DeviceGuardImplInterface {
  [[nodiscard]] c10::DeviceType type() const override { return c10::kCUDA; }
  [[nodiscard]] c10::DeviceIndex deviceCount() const noexcept override { return devices; }
  [[nodiscard]] c10::Device getDevice() const override { return {c10::kCUDA, current_device}; }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) current_device = device.index();
  }
  void setDevice(c10::Device device) const override {
    TORCH_CHECK(device.index() < devices, "invalid device ordinal");
    uncheckedSetDevice(device);
  }
  [[nodiscard]] c10::Device exchangeDevice(c10::Device device) const override {
    const c10::Device before = getDevice();
    setDevice(device);
    return before;
  }

  [[nodiscard]] c10::Stream getStream(c10::Device device) const override { return current_stream(device); }
  [[nodiscard]] c10::Stream getDefaultStream(c10::Device device) const override {
    return c10::Stream{c10::Stream::DEFAULT, device};
  }
  [[nodiscard]] c10::Stream getStreamFromGlobalPool(c10::Device device, bool /*is_urgent*/) const override {
    static std::atomic<int> given = 0;
    return c10::Stream{c10::Stream::UNSAFE, device, 1 + (given++ % (streams_per_device - 1))};
  }
  [[nodiscard]] c10::Stream exchangeStream(c10::Stream stream) const override {
    const c10::Stream before = current_stream(stream.device());
    current_streams.at(stream.device_index()) = stream.id();
    return before;
  }
  void synchronizeStream(const c10::Stream& stream) const override {
    const std::scoped_lock lock{mutex};
    wait_for(clock_of(lane_of(stream)), "a stream");
  }
  void recordDataPtrOnStream(const c10::DataPtr& data, const c10::Stream& stream) const override {
    device_allocator.recordStream(data, stream);
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*device*/,
              c10::EventFlag /*flag*/) const override {
    const std::scoped_lock lock{mutex};
    delete static_cast<Clock*>(std::exchange(*event, new Clock{clock_of(lane_of(stream))}));
  }
  void destroyEvent(void* event, c10::DeviceIndex /*device*/) const noexcept override {
    delete static_cast<Clock*>(event);
  }
  void block(void* event, const c10::Stream& stream) const override {
    const std::scoped_lock lock{mutex};
    learn(clock_of(lane_of(stream)), *static_cast<Clock*>(event));
  }
  /// These GPUs are as slow as can be: they finish only what the host waits for.
  bool queryEvent(void* event) const override {
    const std::scoped_lock lock{mutex};
    return covers(host_clock, *static_cast<Clock*>(event));
  }
  void synchronizeEvent(void* event) const override {
    const std::scoped_lock lock{mutex};
    wait_for(*static_cast<Clock*>(event), "an event");
  }
};

inline c10::DeviceIndex visible_devices = devices;

struct Hooks : at::CUDAHooksInterface {
  void init() const override {}
  [[nodiscard]] bool isBuilt() const override { return true; }
  [[nodiscard]] bool isAvailable() const override { return true; }
  [[nodiscard]] bool hasCUDA() const override { return true; }
  [[nodiscard]] bool hasPrimaryContext(c10::DeviceIndex /*device*/) const override { return true; }
  [[nodiscard]] int getNumGPUs() const override { return visible_devices; }
  [[nodiscard]] c10::DeviceIndex deviceCount() const override { return visible_devices; }
  [[nodiscard]] c10::DeviceIndex getCurrentDevice() const override { return stand_in::current_device; }
  at::Device getDeviceFromPtr(void* /*data*/) const override { return {c10::kCUDA, stand_in::current_device}; }
  [[nodiscard]] const at::Generator& getDefaultGenerator(c10::DeviceIndex device) const override {
    return generator_of(device);
  }
  [[nodiscard]] c10::Allocator* getPinnedMemoryAllocator() const override { return &pinned_allocator; }
  bool isPinnedPtr(const void* data) const override {
    const std::scoped_lock lock{mutex};
    return pinned.contains(data);
  }
  void deviceSynchronize(c10::DeviceIndex /*device*/) const override {
    const std::scoped_lock lock{mutex};
    Clock all{};
    for (const Clock& clock : stream_clocks) learn(all, clock);
    wait_for(all, "the device");
  }
};

struct Installation {
  Installation() {
    TORCH_CHECK(!at::CUDAHooksRegistry()->Has("CUDAHooks"), "this LibTorch has CUDA, so the tests need FULMEN_NCCL");
    at::CUDAHooksRegistry()->Register("CUDAHooks", [](at::CUDAHooksArgs) { return std::make_unique<Hooks>(); });
    c10::SetAllocator(c10::kCUDA, &device_allocator);
    any.fallback(torch::CppFunction::makeFromBoxedFunction<run_operation>());
    aten.impl("copy_", copy);
    aten.impl("record_stream", record_stream);
    // On CUDA each is one launch. Left alone, they would come down to one for each tensor.
    for (const char* name : {"_foreach_add_.Tensor", "_foreach_clamp_max_.Scalar", "_foreach_clamp_min_.Scalar",
                             "_foreach_mul_.Scalar", "_foreach_mul_.Tensor", "_foreach_norm.Scalar"}) {
      aten.impl(name, torch::CppFunction::makeFromBoxedFunction<run_operation>());
    }
  }

  Streams streams;
  c10::impl::DeviceGuardImplRegistrar registrar{c10::kCUDA, &streams};
  torch::Library any{torch::Library::IMPL, "_", c10::DispatchKey::CUDA, __FILE__, __LINE__};
  torch::Library aten{torch::Library::IMPL, "aten", c10::DispatchKey::CUDA, __FILE__, __LINE__};
};

// Autograd's threads outlive all static objects, so this one is never destroyed.
inline const Installation* const installation = new Installation;  // NOLINT(*-throwing-static-initialization)

}  // namespace stand_in
