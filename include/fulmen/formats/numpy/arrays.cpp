#include <algorithm>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <utility>

#include <ATen/ops/from_blob.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <zip.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/atomic_file.hpp>
#include <fulmen/base/os/input_file.hpp>
#include <fulmen/formats/numpy/arrays.hpp>
#include <fulmen/formats/numpy/npy_format.hpp>
#include <fulmen/tensor/tensors.hpp>

namespace fulmen::detail {

namespace {

at::Tensor map_npy_data(const NpyHeader& header, const InputFile& file) {
  if (header.is_swapped || (header.fortran_order && header.shape.size() > 1) ||
      header.bytes % c10::elementSize(header.type) != 0) {
    file_failure(
        "only an aligned array in C order and this machine's byte order can be mapped. Leave out .mapped, or save it "
        "anew with write_npy");
  }
  auto mapping = std::make_shared<MappedFile>(file);
  return at::from_blob(mapping->data() + header.bytes, header.shape, [mapping](void*) {}, header.type);
}

/// The arrays of a zip archive. libzip inflates them and checks their sums.
class NpzFile {
 public:
  explicit NpzFile(const std::filesystem::path& path) {
    constexpr std::uint64_t most_inflation = 1032;  // deflate can do no better
    std::uint64_t room = InputFile{path}.size();
    archive_.reset(zip_open(path.c_str(), ZIP_RDONLY, nullptr));
    if (!archive_) file_failure("it is no whole zip archive. Write it with np.savez, or use read_npy for a .npy file");
    for (zip_int64_t index = 0; index < zip_get_num_entries(archive_.get(), 0); ++index) {
      zip_stat_t entry{};
      if (zip_stat_index(archive_.get(), index, 0, &entry) != 0) damaged(zip_strerror(archive_.get()));
      if (entry.comp_size > room || entry.size / most_inflation > entry.comp_size)
        damaged("its entries claim more bytes than it can hold");
      room -= entry.comp_size;
      std::string name = entry.name;
      if (name.ends_with(".npy")) name.resize(name.size() - 4);
      if (!entries_.emplace(name, entry).second) file_failure(fmt::format("it has two arrays called '{}'", name));
    }
  }

  [[nodiscard]] std::vector<std::string> names() const {
    std::vector<std::string> names;
    names.reserve(entries_.size());
    for (const auto& [name, entry] : entries_) names.push_back(name);
    return names;
  }

  [[nodiscard]] at::Tensor read(const std::string& name) const {
    const auto found = entries_.find(name);
    if (found == entries_.end()) file_failure(fmt::format("it has no array '{}', only {}", name, names()));
    try {
      return read_entry(found->second);
    } catch (const std::runtime_error& error) {
      file_failure(
          fmt::format(R"(array '{}': {}. To leave it out, name the others, as in read_npz(path, {{"x", "y"}}))", name,
                      error.what()));
    }
  }

 private:
  struct Close {
    void operator()(zip_t* archive) const { zip_discard(archive); }
    void operator()(zip_file_t* file) const { zip_fclose(file); }
  };

  [[nodiscard]] at::Tensor read_entry(const zip_stat_t& entry) const {
    const std::unique_ptr<zip_file_t, Close> file{zip_fopen_index(archive_.get(), entry.index, 0)};
    if (!file) file_failure(zip_strerror(archive_.get()));
    const auto read = [&](char* destination, std::uint64_t count) {
      for (std::uint64_t done = 0; done < count;) {
        const zip_int64_t got = zip_fread(file.get(), destination + done, std::min(count - done, max_transfer_bytes));
        if (got <= 0) damaged(got < 0 ? zip_file_strerror(file.get()) : "it is shorter than its header says");
        done += got;
      }
    };
    at::Tensor array = read_npy_data(read_npy_header(entry.size, read), read);
    if (char more = 0; zip_fread(file.get(), &more, 1) != 0)
      damaged("its checksum does not match");  // known at the end
    return array;
  }

  std::unique_ptr<zip_t, Close> archive_;
  std::map<std::string, zip_stat_t> entries_;
};

}  // namespace

}  // namespace fulmen::detail

namespace fulmen {

at::Tensor read_npy(const std::filesystem::path& path, const ReadNpyOptions& options) try {
  const detail::InputFile file{path};
  std::uint64_t position = 0;
  const auto read = [&](char* destination, std::uint64_t count) {
    file.read(std::exchange(position, position + count), destination, count);
  };
  const detail::NpyHeader header = detail::read_npy_header(file.size(), read);
  return options.mapped ? detail::map_npy_data(header, file) : detail::read_npy_data(header, read);
} catch (...) {
  detail::rethrow_as_io_error(path);
}

std::map<std::string, at::Tensor> read_npz(const std::filesystem::path& path,
                                           const std::vector<std::string>& names) try {
  const detail::NpzFile file{path};
  std::map<std::string, at::Tensor> arrays;
  for (const std::string& name : names.empty() ? file.names() : names) arrays[name] = file.read(name);
  return arrays;
} catch (...) {
  detail::rethrow_as_io_error(path);
}

void write_npy(const std::filesystem::path& path, const at::Tensor& tensor) try {
  if (!tensor.defined()) detail::file_failure("the tensor to write is undefined");
  const at::Tensor plain = detail::plain_on_host(tensor);
  const std::string header = detail::npy_header_text(plain.scalar_type(), plain.sizes().vec());
  detail::replace_file(path, [&](detail::AtomicFile& file) {
    file.write(header);
    file.write(plain.const_data_ptr(), plain.nbytes());
  });
} catch (...) {
  detail::rethrow_as_io_error(path);
}

}  // namespace fulmen
