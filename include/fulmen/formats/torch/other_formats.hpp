#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include <fulmen/base/os/input_file.hpp>
#include <fulmen/formats/torch/zip_reader.hpp>

// Says what a file is, if it is none that fulmen reads.

namespace fulmen::detail {

inline bool is_safetensors(const InputFile& file) { return file.size() > 8 && file.read(8, 1) == "{"; }

[[noreturn]] inline void refuse_format(std::string_view what, std::string_view remedy) {
  file_failure("it is " + std::string{what} + ". " + std::string{remedy});
}

inline constexpr std::string_view save_again = "In Python, load it and write its state_dict with torch.save";

/// For a file that begins as none of `torch.save` does.
[[noreturn]] inline void refuse_other_file(const InputFile& file) {
  struct Signature {
    std::size_t offset;
    std::string_view bytes, what, remedy;
  };
  constexpr std::string_view unpack = "Unpack it first";
  constexpr auto known = std::to_array<Signature>({
      {0, "\x93NUMPY", "a NumPy array", save_again},
      {0, "\x89HDF", "an HDF5 file", save_again},
      {0, "GGUF", "a GGUF file", "Get the model as safetensors"},
      {4, "TFL3", "a TensorFlow Lite model", "Get the model as safetensors"},
      {2, "\x12\x07pytorch", "an ONNX model", "Get the model as safetensors"},
      {0, "\x1f\x8b", "compressed with gzip", unpack},
      {0, "BZh", "compressed with bzip2", unpack},
      {1, "7zXZ", "compressed with xz", unpack},
      {0, "\x28\xb5\x2f\xfd", "compressed with Zstandard", unpack},
      {257, "ustar", "a tar archive",
       "Unpack it or, if PyTorch wrote it before version 0.1.11, load it in Python and save it again"},
      {0, "version https://git-lfs", "a Git LFS pointer", "Fetch the real file with git lfs pull"},
      {0, "<!", "a web page", "Download the file itself"},
      {0, "<html", "a web page", "Download the file itself"},
      {0, "{", "JSON",
       "If it is the index of a model in several files, pass it to load_weights, under a name that ends in "
       ".index.json"},
      {0, "\x80", "a plain pickle", save_again},
  });
  if (file.size() == 0) refuse_format("empty", "Copy or download it again");
  const std::string start = file.read(0, std::min<std::uint64_t>(file.size(), 512));
  if (is_safetensors(file)) refuse_format("a safetensors file, which holds only weights", "Use read_weights");
  for (const auto& [offset, bytes, what, remedy] : known) {
    if (offset < start.size() && start.substr(offset).starts_with(bytes)) refuse_format(what, remedy);
  }
  file_failure("it is neither a safetensors file nor one that torch.save has written");
}

/// Throws for an archive that something other than `torch.save` has made.
inline void refuse_other_archive(const ZipReader& zip) {
  if (zip.contains("constants.pkl")) refuse_format("a TorchScript model", "Load it with fulmen::ScriptModule");
  if (zip.contains("data.pkl")) return;
  if (zip.contains("archive_format") || zip.contains("serialized_exported_program.json")) {
    refuse_format("a program of torch.export", save_again);
  }
  if (zip.contains("model.json")) {
    refuse_format("a TorchScript model from before PyTorch 1.3",
                  "Load it with a PyTorch of its time, and save it again");
  }
  if (zip.has_name_that_ends_in(".npy")) refuse_format("a NumPy .npz archive", save_again);
  if (zip.has_name_that_ends_in(".h5")) refuse_format("a Keras model", save_again);
  refuse_format("a zip archive without torch.save's data.pkl", "If the weights are a file within it, unpack it first");
}

}  // namespace fulmen::detail
