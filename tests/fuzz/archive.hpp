#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <fulmen/formats/bytes.hpp>
#include <fulmen/formats/checksums.hpp>

namespace fuzz {

using Records = std::vector<std::pair<std::string, std::string_view>>;

/// A zip archive with right checksums.
inline std::string zipped(const Records& all) {
  using fulmen::detail::append_little_endian;
  std::string records;
  std::string directory;
  const auto add = [&](const std::string& name, std::string_view data) {
    std::string fields(10, '\0');  // version, flags, compression, time and date
    append_little_endian(fields, fulmen::detail::zip_checksum(data, 0), 4);
    append_little_endian(fields, data.size(), 4);
    append_little_endian(fields, data.size(), 4);
    append_little_endian(fields, name.size(), 4);  // and no extras
    directory.append("PK\1\2").append(2, '\0').append(fields).append(10, '\0');
    append_little_endian(directory, records.size(), 4);
    directory += name;
    records.append("PK\3\4").append(fields).append(name).append(data);
  };
  for (const auto& [name, data] : all) add("a/" + name, data);

  std::string end = "PK\5\6" + std::string(4, '\0');
  append_little_endian(end, all.size(), 2);
  append_little_endian(end, all.size(), 2);
  append_little_endian(end, directory.size(), 4);
  append_little_endian(end, records.size(), 4);
  return records + directory + end + std::string(2, '\0');
}

/// What `torch.save` would make of a pickle and its storages.
inline std::string archive(std::string_view pickle, const std::vector<std::string_view>& storages) {
  Records all{{"data.pkl", pickle}};
  for (std::size_t i = 0; i < storages.size(); ++i) all.emplace_back("data/" + std::to_string(i), storages[i]);
  return zipped(all);
}

/// What stands before, between and after each "<storage>".
inline std::vector<std::string_view> pieces_of(std::string_view input) {
  constexpr std::string_view separator = "<storage>";
  std::vector<std::string_view> pieces;
  for (auto end = input.find(separator); end != std::string_view::npos; end = input.find(separator)) {
    pieces.push_back(input.substr(0, end));
    input.remove_prefix(end + separator.size());
  }
  pieces.push_back(input);
  return pieces;
}

/// The file that an input stands for. A fuzzer cannot keep an archive's offsets and checksums right, so an input that
/// starts like a pickle is one, followed by its storages with "<storage>" before each. Any other is the file itself.
inline std::string file_of(std::string_view input) {
  if (!input.starts_with('\x80') || input.find('{') == 8) return std::string{input};  // safetensors may start so too
  const std::vector<std::string_view> pieces = pieces_of(input);
  return archive(pieces[0], {pieces.begin() + 1, pieces.end()});
}

}  // namespace fuzz
