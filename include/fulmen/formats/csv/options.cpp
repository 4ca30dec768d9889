#include <fulmen/base/checks.hpp>
#include <fulmen/base/errors.hpp>
#include <fulmen/formats/csv/options.hpp>

namespace fulmen::detail {

ReadCsvOptions completed(ReadCsvOptions options) {
  const OptionChecks check{"read_csv"};
  check.at_least("header_row", options.header_row, 1);
  check.at_least("first_row", options.first_row, options.header_row.value_or(0) + 1);
  check.at_least("last_row", options.last_row, options.first_row.value_or(options.header_row.value_or(1)));
  const auto is_among = [](std::optional<char> given, std::string_view letters) {
    return given && letters.find(*given) != std::string_view::npos;
  };
  if (options.decimal && !is_among(options.decimal, ".,")) misconfigured("[read_csv] decimal must be '.' or ','.");
  if (options.thousands && (!is_among(options.thousands, ",.' ") || options.thousands == options.decimal))
    misconfigured(R"([read_csv] thousands must be ',', '.', '\'' or ' ', and differ from decimal.)");
  if (is_among(options.delimiter, "\"\r\n")) misconfigured("[read_csv] delimiter cannot be a quote or a line break.");
  if (!options.missing_texts.empty() && !options.missing)
    misconfigured("[read_csv] missing_texts needs .missing, the number that stands for them.");
  if (is_among(options.thousands, ".,")) options.decimal = options.thousands == '.' ? ',' : '.';
  return options;
}

}  // namespace fulmen::detail
