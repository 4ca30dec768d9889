#pragma once

// LibTorch contains Gloo, but most builds leave out Gloo's headers, without which LibTorch's own header for the process
// group does not compile. Where they exist that header is used. Elsewhere the few members that fulmen calls are
// declared here. A LibTorch that changes one of their signatures fails to link, and gloo_group.hpp notices one that
// lays its classes out otherwise.

#include <fulmen/base/requirements.hpp>

#if __has_include(<gloo/algorithm.h>)

#ifndef USE_C10D_GLOO
#define USE_C10D_GLOO
#endif
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#else

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

namespace gloo::transport {
class Device;
}

namespace c10d {

class TORCH_API ProcessGroupGloo : public Backend {
 public:
  struct TORCH_API Options : Backend::Options {
    explicit Options(std::chrono::milliseconds timeout);
#if FULMEN_DETAIL_LIBTORCH >= 214
    c10::intrusive_ptr<Backend::Options> clone() const override;
#elif FULMEN_DETAIL_LIBTORCH == 208
    std::vector<std::uint64_t> global_ranks_in_group;
    std::string group_name;
#endif
    std::vector<std::shared_ptr<gloo::transport::Device>> devices;
    int threads;
  };

#if FULMEN_DETAIL_LIBTORCH >= 208
  static std::shared_ptr<gloo::transport::Device> createDeviceForInterface(const std::string& name, bool lazy = false);
  static std::shared_ptr<gloo::transport::Device> createDeviceForHostname(const std::string& name, bool lazy = false);
#else
  static std::shared_ptr<gloo::transport::Device> createDeviceForInterface(const std::string& name);
  static std::shared_ptr<gloo::transport::Device> createDeviceForHostname(const std::string& name);
#endif

  ProcessGroupGloo(const c10::intrusive_ptr<Store>& store, int rank, int size, c10::intrusive_ptr<Options> options);
  ~ProcessGroupGloo() override;
};

}  // namespace c10d

#endif
