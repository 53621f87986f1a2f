#pragma once

#include <string_view>

namespace lockstep {

// page/index.html with its style and scripts in place. CMake fills in page.cc.in with it.
std::string_view chat_page();

}  // namespace lockstep
