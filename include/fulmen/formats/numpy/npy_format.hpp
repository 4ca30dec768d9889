#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/core/ScalarType.h>
#include <c10/util/safe_numerics.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fulmen/base/errors.hpp>
#include <fulmen/formats/bytes.hpp>

// A .npy file is a magic string, a version, a length, a Python dictionary that describes the array, and the data.

namespace fulmen::detail {

inline constexpr std::string_view npy_magic = "\x93NUMPY";
inline constexpr std::uint64_t max_npy_header_bytes = 10'000;  // as in NumPy
inline constexpr std::size_t max_npy_dimensions = 64;
inline constexpr char native_byte_order = std::endian::native == std::endian::little ? '<' : '>';

inline constexpr auto npy_types = std::to_array<std::pair<std::string_view, at::ScalarType>>({
    {"b1", at::kBool},
    {"i1", at::kChar},
    {"i2", at::kShort},
    {"i4", at::kInt},
    {"i8", at::kLong},
    {"u1", at::kByte},
    {"u2", at::kUInt16},
    {"u4", at::kUInt32},
    {"u8", at::kUInt64},
    {"f2", at::kHalf},
    {"f4", at::kFloat},
    {"f8", at::kDouble},
    {"c8", at::kComplexFloat},
    {"c16", at::kComplexDouble},
});

struct NpyHeader {
  at::ScalarType type = at::kFloat;
  bool is_swapped = false;  ///< Its byte order is not this machine's.
  bool fortran_order = false;
  std::vector<std::int64_t> shape;
  std::uint64_t bytes = 0;  ///< Of the header itself.
};

/// Reads the few forms that the dictionary has. Nothing in it is evaluated.
class NpyDictionary {
 public:
  explicit NpyDictionary(std::string_view text) : rest_{text} {}

  NpyHeader read() {
    std::array<bool, 3> seen{};
    expect("{");
    while (!take("}")) {
      const std::string_view key = quoted();
      expect(":");
      if (key == "descr" && !std::exchange(seen[0], true)) {
        read_type();
      } else if (key == "fortran_order" && !std::exchange(seen[1], true)) {
        header_.fortran_order = take("True");
        if (!header_.fortran_order) expect("False");
      } else if (key == "shape" && !std::exchange(seen[2], true)) {
        read_shape();
      } else {
        refuse();
      }
      if (!take(",") && !rest_.starts_with('}')) refuse();
    }
    if (seen != std::array{true, true, true} || !take("") || !rest_.empty()) refuse();
    return header_;
  }

 private:
  [[noreturn]] static void refuse() { damaged("its header does not describe an array"); }

  bool take(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) refuse();
  }

  std::string_view quoted() {
    const char quote = take("'") ? '\'' : (expect("\""), '"');
    const std::size_t end = rest_.find(quote);
    if (end == std::string_view::npos) refuse();
    return std::exchange(rest_, rest_.substr(end + 1)).substr(0, end);
  }

  void read_type() {
    if (take("[")) file_failure("it holds records with named fields. Save each field as an array of its own");
    const std::string_view name = quoted();
    const std::string_view code = name.substr(name.find_first_of("<>|=") == 0 ? 1 : 0);
    if (code.starts_with('O'))
      file_failure("it holds Python objects, which only a pickle could give. Save an array of numbers");
    const auto* known = std::ranges::find(npy_types, code, &decltype(npy_types)::value_type::first);
    if (known == npy_types.end())
      file_failure(fmt::format("no tensor has its dtype '{:.20}'. Convert it in NumPy, as by astype(float)", name));
    header_.type = known->second;
    header_.is_swapped = name.starts_with(native_byte_order == '<' ? '>' : '<') && c10::elementSize(header_.type) > 1;
  }

  void read_shape() {
    expect("(");
    while (!take(")")) {
      std::int64_t size = -1;
      rest_.remove_prefix(std::from_chars(rest_.data(), rest_.data() + rest_.size(), size).ptr - rest_.data());
      if (size < 0) refuse();
      if (header_.shape.size() == max_npy_dimensions)
        file_failure(fmt::format("it has more than {} dimensions", max_npy_dimensions));
      header_.shape.push_back(size);
      take("L");  // Python 2 wrote it
      if (!take(",") && !rest_.starts_with(')')) refuse();
    }
  }

  std::string_view rest_;
  NpyHeader header_;
};

/// `read(destination, count)` gives the next bytes of the `size` that there are. The array must fill the rest.
NpyHeader read_npy_header(std::uint64_t size, const auto& read) {
  std::uint64_t position = 0;
  const auto next = [&](std::uint64_t count) {
    if (count > size - position) damaged("it ends within its header");
    std::string bytes(count, '\0');
    read(bytes.data(), count);
    position += count;
    return bytes;
  };
  const std::string magic = next(std::min<std::uint64_t>(size, npy_magic.size()));
  if (magic.starts_with("PK")) file_failure("it is a zip archive. If np.savez wrote it, use read_npz");
  if (magic != npy_magic) file_failure("it is no .npy file. Write one with np.save");
  const int version = static_cast<unsigned char>(next(2).front());
  if (version < 1 || version > 3) file_failure(fmt::format("it has format {}, and only 1 to 3 are known", version));
  const std::size_t width = version == 1 ? 2 : 4;
  const std::uint64_t length = ByteCursor{next(width)}.number(width);
  if (length > max_npy_header_bytes) file_failure(fmt::format("its header exceeds {} bytes", max_npy_header_bytes));

  NpyHeader header = NpyDictionary{next(length)}.read();
  header.bytes = position;
  std::uint64_t bytes = c10::elementSize(header.type);
  for (const std::int64_t extent : header.shape) {
    if (c10::mul_overflows(bytes, std::max<std::uint64_t>(extent, 1), &bytes) || bytes >> 62 != 0)
      damaged("its shape is impossible");
  }
  if (std::ranges::count(header.shape, 0) > 0) bytes = 0;
  if (bytes > size - position) damaged("it is shorter than its header says");
  if (bytes < size - position) file_failure("more follows its array. Save one array to a file, or use np.savez");
  return header;
}

/// The array that follows a header, contiguous and in this machine's byte order.
at::Tensor read_npy_data(const NpyHeader& header, const auto& read) {
  std::vector<std::int64_t> shape = header.shape;
  if (header.fortran_order) std::ranges::reverse(shape);
  at::Tensor array = at::empty(shape, header.type);
  char* const begin = static_cast<char*>(array.mutable_data_ptr());
  char* const end = begin + array.nbytes();
  read(begin, array.nbytes());
  if (header.type == at::kBool) std::transform(begin, end, begin, [](char byte) { return byte != 0; });
  const std::size_t word = array.itemsize() / (array.is_complex() ? 2 : 1);
  for (char* place = begin; header.is_swapped && place != end; place += word) std::reverse(place, place + word);
  if (!header.fortran_order) return array;
  std::iota(shape.rbegin(), shape.rend(), 0);
  return array.permute(shape).contiguous();
}

inline std::string npy_header_text(at::ScalarType type, const std::vector<std::int64_t>& shape) {
  const auto* known = std::ranges::find(npy_types, type, &decltype(npy_types)::value_type::second);
  if (known == npy_types.end())
    file_failure(
        fmt::format("NumPy has no dtype {}. Convert the tensor, as by to(torch::kFloat)", c10::toString(type)));
  if (shape.size() > max_npy_dimensions) file_failure(fmt::format("NumPy allows {} dimensions", max_npy_dimensions));
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 c10::elementSize(type) > 1 ? native_byte_order : '|', known->first,
                                 fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
  const std::string start = std::string{npy_magic} + '\1' + '\0';
  text.append(63 - ((start.size() + 2 + text.size()) % 64), ' ') += '\n';  // the data starts at a multiple of 64
  return start + little_endian(static_cast<std::uint16_t>(text.size())) + text;
}

}  // namespace fulmen::detail
