#include "report/html.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "io/embedded.h"

namespace gradwire {
namespace {

// The policy forbids every fetch, so the page cannot come to depend on a network.
constexpr std::string_view kReportPage = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>{answer}</title>
<style>
{style}</style>
</head>
<body>
<h1>{answer}</h1>
<p>{setting}</p>
{warnings}<main></main>
<noscript><p>The charts need JavaScript. The figures are below, as text.</p></noscript>
<details><summary>As text</summary><pre>{text}</pre></details>
<footer>Made by gradwire {command}.</footer>
<script id="data" type="application/json">{data}</script>
<script>
{charts}{runs}{studies}
drawReport();
</script>
</body>
</html>
)";

std::string_view report_asset(const std::string& name) {
  return std::ranges::find(embedded_files(), "report/assets/" + name, &EmbeddedFile::path)->text;
}

std::string html_escaped(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    switch (c) {
      case '<': escaped += "&lt;"; break;
      case '>': escaped += "&gt;"; break;
      case '&': escaped += "&amp;"; break;
      default: escaped += c;
    }
  }
  return escaped;
}

// Without a "<", no string can close the script element that holds it.
std::string script_data(const Json& data) {
  std::string escaped;
  for (const char c : compact_json(data)) {
    escaped += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  }
  return escaped;
}

}  // namespace

std::string study_page(const std::string& command, const Answer& answer, const Json& result, const std::string& text,
                       const Warnings& warnings) {
  return html_page(command, answer, {{"page", command}, {"result", result}}, text, warnings);
}

std::string html_page(const std::string& command, const Answer& answer, const Json& data, const std::string& text,
                      const Warnings& warnings) {
  std::string notes;
  for (const Warning& warning : warnings)
    notes += "<p class=\"warning\">Warning: " + html_escaped(warning.text) + "</p>\n";
  return fmt::format(kReportPage, fmt::arg("answer", html_escaped(answer.sentence)),
                     fmt::arg("setting", html_escaped(answer.setting)), fmt::arg("warnings", notes),
                     fmt::arg("text", html_escaped(text)), fmt::arg("command", command),
                     fmt::arg("data", script_data(data)), fmt::arg("style", report_asset("style.css")),
                     fmt::arg("charts", report_asset("charts.js")), fmt::arg("runs", report_asset("runs.js")),
                     fmt::arg("studies", report_asset("studies.js")));
}

}  // namespace gradwire
