use std::sync::LazyLock;

use ragweir_bridge_core::Script;

macro_rules! script {
    ($name:ident, $file:literal) => {
        pub static $name: LazyLock<Script> = LazyLock::new(|| {
            Script::new(concat!(include_str!("lua/common.lua"), include_str!($file)))
        });
    };
}

script!(ACCOUNT, "lua/account.lua");
script!(INDEX, "lua/index.lua");
script!(OBJECTS, "lua/objects.lua");
script!(ROWS, "lua/rows.lua");
script!(SETTINGS, "lua/settings.lua");
script!(TERMS, "lua/terms.lua");
