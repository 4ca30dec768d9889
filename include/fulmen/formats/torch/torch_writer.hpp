#pragma once

#include <cstddef>
#include <filesystem>
#include <list>
#include <string>
#include <vector>

#include <ATen/core/Tensor.h>
#include <caffe2/serialize/inline_container.h>

#include <fulmen/base/os/atomic_file.hpp>
#include <fulmen/formats/failure.hpp>
#include <fulmen/formats/torch/pickler.hpp>
#include <fulmen/tensor/state.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail {

/// Saves `state` as `torch.save` would, to each of the paths, which get their names in this order. Only a tensor with
/// gaps or on a device is copied, one at a time. `fetch` gives those that are on the meta device.
inline void write_torch_files(const std::vector<std::filesystem::path>& paths, const State& state,
                              const TensorTransform& fetch = {}) {
  const std::filesystem::path* present = &paths.front();
  try {
    const Pickler pickle{state, /*takes_meta=*/fetch != nullptr};
    std::list<AtomicFile> files;
    for (const auto& path : paths) files.emplace_back(*(present = &path));
    caffe2::serialize::PyTorchStreamWriter zip{[&files](const void* data, std::size_t size) {
      for (AtomicFile& file : files) file.write(data, size);
      return size;
    }};
    zip.writeRecord("data.pkl", pickle.bytes().data(), pickle.bytes().size());
    for (std::size_t i = 0; i < pickle.storages().size(); ++i) {
      const at::Tensor& given = pickle.storages()[i];
      const at::Tensor tensor = given.is_meta() ? fetch(given).resolve_conj().resolve_neg().contiguous() : given;
      const at::Tensor dense = tensor.is_non_overlapping_and_dense() ? tensor : tensor.contiguous();
      const at::Tensor data = dense.as_strided({dense.numel()}, {1}).cpu();
      zip.writeRecord("data/" + std::to_string(i), data.const_data_ptr(), data.nbytes());
    }
    zip.writeEndOfFile();
    for (auto file = files.begin(); const auto& path : paths) {
      present = &path;
      file++->commit();
    }
  } catch (...) {
    rethrow_as_io_error(*present);
  }
}

}  // namespace fulmen::detail
