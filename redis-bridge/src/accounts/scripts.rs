//! The Lua scripts that keep the books.

use ragweir_bridge_core::{Database, RedisStore, Script, Unavailable};
use redis::{Cmd, FromRedisValue, ToRedisArgs};

/// The Redis that holds the books. The simulation has its own way to one.
pub trait RunsScripts {
    #[expect(async_fn_in_trait, reason = "each caller knows its own Redis")]
    async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        keys: &[impl ToRedisArgs],
        arguments: impl Fn(&mut Cmd),
    ) -> Result<T, Unavailable>;
}

impl RunsScripts for RedisStore {
    async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        keys: &[impl ToRedisArgs],
        arguments: impl Fn(&mut Cmd),
    ) -> Result<T, Unavailable> {
        let with_keys = |command: &mut Cmd| arguments(command.arg(keys.len()).arg(keys));
        self.run_script(Database::Control, script, with_keys).await
    }
}

/// The file's script, after the helpers in `common.lua`.
macro_rules! script {
    ($name:ident, $file:literal) => {
        pub static $name: Script = Script::new(concat!(
            include_str!(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/src/accounts/lua/common.lua"
            )),
            include_str!($file)
        ));
    };
}
pub(crate) use script;

script!(ACCOUNT, "lua/account.lua");
script!(INDEX, "lua/index.lua");
script!(NEARLY_SPENT, "lua/nearly_spent.lua");
script!(OBJECTS, "lua/objects.lua");
script!(ROWS, "lua/rows.lua");
script!(SETTINGS, "lua/settings.lua");
script!(SUMMARY, "lua/summary.lua");
script!(TERMS, "lua/terms.lua");
