#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>

#include <fulmen/base/os/input_file.hpp>
#include <fulmen/formats/dtypes.hpp>
#include <fulmen/formats/limits.hpp>
#include <fulmen/formats/torch/unpickler.hpp>

// What `torch.save` wrote before PyTorch 1.6: five pickles (a magic number, a version, facts of the machine, what was
// saved, the keys of its storages), and then each storage as a count of elements and its data. It has no checksum.

namespace fulmen::detail {

/// Finds the pickle and the storages in a file of that old format.
class LegacyLayout {
 public:
  struct Extent {
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
  };

  static bool recognizes(const InputFile& file) {
    constexpr std::string_view magic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    const std::string start = file.read(0, std::min<std::uint64_t>(file.size(), 32));
    return start.starts_with('\x80') && start.find(magic) != std::string::npos;
  }

  explicit LegacyLayout(const InputFile& file) {
    const std::string start = file.read(0, std::min(file.size(), max_header_bytes));
    const Unpickler version{Unpickler{start}.rest()};
    if (version.root().bits != 1001) damaged("it has an unknown version of torch.save's old format");
    const std::string_view from_contents = Unpickler{version.rest()}.rest();
    const Unpickler contents{from_contents};
    pickle_ = from_contents.substr(0, from_contents.size() - contents.rest().size());

    const auto classes = storage_classes(contents);
    const Unpickler keys{contents.rest()};
    std::uint64_t offset = start.size() - keys.rest().size();
    for (std::size_t i = 0; i < keys.root().items.size(); ++i) {
      const std::string_view key = keys.item(keys.root(), i).text;
      const auto known = classes.find(key);
      if (known == classes.end()) damaged("it lists a storage that no tensor has");
      const std::uint64_t elements = ByteCursor{file.read(offset, 8)}.number(8);
      file.require(offset, elements);  // so that the product cannot overflow
      const Extent extent{.offset = offset + 8, .size = elements * element_size(known->second, key)};
      file.require(extent.offset, extent.size);
      if (!storages_.emplace(key, extent).second) damaged("it lists a storage twice");
      offset = extent.offset + extent.size;
    }
  }

  /// The pickle of what was saved.
  [[nodiscard]] const std::string& pickle() const { return pickle_; }

  [[nodiscard]] Extent storage(const std::string& key) const {
    const auto found = storages_.find(key);
    if (found == storages_.end()) damaged("it lacks the data of a tensor");
    return found->second;
  }

 private:
  static std::unordered_map<std::string_view, std::string_view> storage_classes(const Unpickler& contents) {
    std::unordered_map<std::string_view, std::string_view> classes;
    std::uint64_t text_bytes = 0;
    for (const PickleNode& node : contents.nodes()) {
      if (node.kind != PickleNode::Kind::storage) continue;
      const PickleNode& description = contents.item(node, 0);
      if (contents.item(description, 0).text != "storage")
        continue;  // a whole model has the source of its classes here
      const std::string_view key = contents.item(description, 2).text;
      text_bytes += key.size();
      if (text_bytes > max_header_bytes) file_failure("its pickle expands beyond 100 MB of text");
      classes.emplace(key, contents.item(contents.item(description, 1), 1).text);
    }
    return classes;
  }

  static std::uint64_t element_size(std::string_view storage_class, std::string_view key) {
    if (storage_class == "UntypedStorage" || storage_class == "QInt8Storage" || storage_class == "QUInt8Storage")
      return 1;
    return c10::elementSize(dtype_named(storage_class, &DtypeNames::storage, key));
  }

  std::string pickle_;
  std::unordered_map<std::string, Extent> storages_;
};

}  // namespace fulmen::detail
