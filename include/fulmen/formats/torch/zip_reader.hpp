#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <unordered_map>
#include <utility>

#include <zip.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/base/os/input_file.hpp>
#include <fulmen/formats/checksums.hpp>
#include <fulmen/formats/limits.hpp>

namespace fulmen::detail {

/// Reads the uncompressed zip archives of `torch.save`. LibTorch's reader neither checks nor reveals their checksums.
class ZipReader {
 public:
  static bool recognizes(const InputFile& file) { return file.size() >= 4 && file.read(0, 4) == "PK\3\4"; }

  explicit ZipReader(const InputFile& file) : source_{std::make_unique<Source>(Source{.file = &file})} {
    open();
    std::uint64_t total = 0;
    std::optional<std::string> repeated;
    for (zip_int64_t index = 0; index < zip_get_num_entries(archive_.get(), 0); ++index) {
      zip_stat_t record{};
      if (zip_stat_index(archive_.get(), index, ZIP_FL_ENC_RAW, &record) != 0)
        damaged("its zip directory is unreadable");
      const std::string_view name = record.name;
      if (const auto [entry, is_new] = records_.emplace(name.substr(name.find('/') + 1), record); !is_new)
        repeated = entry->first;
      if (record.comp_method != ZIP_CM_STORE) continue;
      file.require(total, record.size);  // so that overlapping records cannot multiply the file's size
      total += record.size;
      has_checksums_ = has_checksums_ || record.crc != 0;
    }
    // Other archives may have one name in several folders.
    if (repeated && contains("data.pkl")) damaged("two records are named '" + *repeated + "'");
  }

  /// Names leave out the folder that holds all of an archive's records.
  [[nodiscard]] bool contains(const std::string& name) const { return records_.contains(name); }

  [[nodiscard]] bool has_name_that_ends_in(std::string_view end) const {
    return std::ranges::any_of(records_, [&](const auto& record) { return record.first.ends_with(end); });
  }

  [[nodiscard]] std::uint64_t size(const std::string& name) const { return at(name).size; }

  void read(const std::string& name, char* destination) const {
    const zip_stat_t& record = at(name);
    const std::unique_ptr<zip_file_t, Close> file{zip_fopen_index(archive_.get(), record.index, 0)};
    const auto read_part = [&](std::uint64_t offset, std::uint64_t count) {
      if (!file || zip_fseek(file.get(), static_cast<zip_int64_t>(offset), SEEK_SET) != 0 ||
          !std::cmp_equal(zip_fread(file.get(), destination + offset, count), count))
        fail("the record '" + name + "' is unreadable");
    };
    // libzip checksums a record that is read in order, as slowly as the read itself. Reading the first byte out of
    // order turns that off, and `zip_checksum` does the job faster.
    constexpr std::uint64_t chunk = 256 << 10;  // still in the cache when it is summed
    std::uint32_t checksum = 0;
    for (std::uint64_t done = 0; done < record.size; done += chunk) {
      const std::uint64_t count = std::min(chunk, record.size - done);
      const std::uint64_t apart = done == 0 ? 1 : 0;
      if (count > apart) read_part(done + apart, count - apart);
      if (done == 0) read_part(0, 1);
      checksum = zip_checksum({destination + done, count}, checksum);
    }
    if (has_checksums_ && checksum != record.crc) damaged("the record '" + name + "' fails its checksum");
  }

  [[nodiscard]] std::string read_header(const std::string& name) const {
    if (size(name) > max_header_bytes) file_failure("its record '" + name + "' is above the limit of 100 MB");
    std::string bytes(size(name), '\0');
    read(name, bytes.data());
    return bytes;
  }

 private:
  struct Close {
    void operator()(zip_t* archive) const { zip_discard(archive); }
    void operator()(zip_file_t* file) const { zip_fclose(file); }
  };

  /// The open file as libzip reads it, since a save may replace the file under that name.
  struct Source {
    const InputFile* file;
    zip_uint64_t offset = 0;
    std::uint64_t allowance = max_header_bytes;  ///< The bytes that may still be read.
    std::exception_ptr failure{};
    zip_error_t error{};

    zip_int64_t read(void* data, zip_uint64_t wanted) try {
      const std::uint64_t count = std::min(wanted, file->size() - offset);
      if (count > allowance) file_failure("its zip directory is above the limit of 100 MB");
      file->read(offset, static_cast<char*>(data), count);
      offset += count;
      allowance -= count;
      return static_cast<zip_int64_t>(count);
    } catch (...) {
      failure = std::current_exception();
      zip_error_set(&error, ZIP_ER_READ, 0);
      return -1;
    }

    static zip_int64_t serve(void* own, void* data, zip_uint64_t length, zip_source_cmd_t command) {
      Source& source = *static_cast<Source*>(own);
      switch (command) {
        case ZIP_SOURCE_SUPPORTS:
          return ZIP_SOURCE_SUPPORTS_SEEKABLE;
        case ZIP_SOURCE_READ:
          return source.read(data, length);
        case ZIP_SOURCE_SEEK: {
          const zip_int64_t target =
              zip_source_seek_compute_offset(source.offset, source.file->size(), data, length, &source.error);
          if (target >= 0) source.offset = target;
          return std::min<zip_int64_t>(target, 0);
        }
        case ZIP_SOURCE_TELL:
          return static_cast<zip_int64_t>(source.offset);
        case ZIP_SOURCE_STAT:
          static_cast<zip_stat_t*>(data)->size = source.file->size();
          static_cast<zip_stat_t*>(data)->valid |= ZIP_STAT_SIZE;
          return sizeof(zip_stat_t);
        case ZIP_SOURCE_ERROR:
          return zip_error_to_data(&source.error, data, length);
        default:
          return 0;
      }
    }
  };

  void open() {
    zip_error_t error{};
    zip_source_t* source = zip_source_function_create(&Source::serve, source_.get(), &error);
    archive_.reset(zip_open_from_source(source, ZIP_RDONLY, &error));
    source_->allowance = UINT64_MAX;
    if (archive_) return;
    zip_source_free(source);
    fail(zip_error_code_zip(&error) == ZIP_ER_INCONS ? "its zip directory is unreadable" : "its end is missing");
  }

  [[noreturn]] void fail(const std::string& cause) const {
    if (source_->failure) std::rethrow_exception(std::exchange(source_->failure, nullptr));
    damaged(cause);
  }

  [[nodiscard]] const zip_stat_t& at(const std::string& name) const {
    const auto found = records_.find(name);
    if (found == records_.end()) damaged("it has no record '" + name + "'");
    if (found->second.comp_method != ZIP_CM_STORE)
      file_failure("it was compressed after it was saved. Save it again with torch.save");
    return found->second;
  }

  std::unique_ptr<Source> source_;
  std::unique_ptr<zip_t, Close> archive_;
  std::unordered_map<std::string, zip_stat_t> records_;
  bool has_checksums_ = false;  // PyTorch can be told to leave all of them zero
};

}  // namespace fulmen::detail
