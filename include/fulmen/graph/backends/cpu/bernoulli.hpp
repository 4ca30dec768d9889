#pragma once

// LibTorch draws a dropout mask one number at a time. The kernel takes the same words from the same generator.

#include <cmath>
#include <cstdint>
#include <mutex>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>

#include <fulmen/graph/backends/cpu/kernels/kernels.hpp>

namespace fulmen::detail::graph::cpu {

/// Fills a dense tensor of float32 with ones, each with this probability, and zeros.
inline void draw_bernoulli(const at::Tensor& out, double probability, const at::Generator& generator) {
  auto* const impl = generator.get<at::CPUGeneratorImpl>();
  const std::scoped_lock lock{impl->mutex_};
  at::mt19937 engine = impl->engine();
  at::mt19937_data_pod data = engine.data();
  Twister twister{data.state_.data(), Twister::size + 1 - data.left_};
  chosen_kernels()->draw_bernoulli(twister, static_cast<std::uint64_t>(std::ceil(probability * 0x1p53)),
                                   out.mutable_data_ptr<float>(), out.numel());
  data.next_ = static_cast<std::uint32_t>(twister.used);
  data.left_ = static_cast<int>(Twister::size + 1 - twister.used);
  engine.set_data(data);
  impl->set_engine(engine);
}

/// Some builds of LibTorch draw from a generator of MKL's.
inline bool draws_as_libtorch() {
  static const bool does = [] {
    const auto generator = [] { return at::make_generator<at::CPUGeneratorImpl>(1); };
    const at::Tensor own = at::empty({1000}, at::kFloat);
    draw_bernoulli(own, 0.5, generator());
    return own.equal(at::empty({1000}, at::kFloat).bernoulli_(0.5, generator()));
  }();
  return does;
}

}  // namespace fulmen::detail::graph::cpu
