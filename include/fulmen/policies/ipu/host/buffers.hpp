#pragma once

#include <cstdint>
#include <vector>

#include <fulmen/policies/ipu/runtime.hpp>

namespace fulmen::detail::ipu {

/// Gives each replica its own buffers although all run on one module. Replica 0 uses the host's.
class ReplicaBuffers {
 public:
  /// While it lives, the module's buffers are one replica's.
  class Turn {
   public:
    Turn(const Tensors& buffers, Tensors* replica) : buffers_{buffers}, replica_{replica} { swap(); }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { swap(); }

   private:
    void swap();

    const Tensors& buffers_;
    Tensors* replica_;
  };

  ReplicaBuffers(Tensors buffers, const Options& options);

  /// Gives the replicas the host's buffers. They keep their own from an earlier call, unless the host has changed one
  /// since.
  void attach();

  /// Any change from here to the next call is the host's.
  void end_call();

  void detach() { copies_.clear(); }

  [[nodiscard]] Turn turn(std::int64_t replica);

  /// Shared buffers must not change. If they did, this undoes it and throws.
  void check_constant() const;

 private:
  static std::int64_t version(const at::Tensor& buffer) { return buffer.is_inference() ? 0 : buffer._version(); }

  Tensors buffers_;
  std::vector<std::int64_t> versions_ = std::vector<std::int64_t>(buffers_.size());
  std::int64_t replicas_;
  bool shared_;
  std::vector<Tensors> copies_;  // the buffers of replicas 1 and up or, if shared, one set for check_constant
};

}  // namespace fulmen::detail::ipu
