//! The macros that declare keys. A declaration gives the field, its parser and its row in the
//! manual.

/// One declared key.
pub(super) struct Key {
    /// The current name, then Trino's older ones.
    pub names: &'static [&'static str],
    pub default: Option<&'static str>,
    /// The field's doc comment.
    #[cfg(test)]
    pub description: &'static str,
}

/// Declares a struct whose fields are read from keys:
/// `field: Type = "name" | "older name", default "text";`. A field without a default is an
/// `Option` or a `Vec`.
macro_rules! settings {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $group:ident {$(
            $(#[doc = $doc:literal])+
            $field:ident: $type:ty = $($name:literal)|+ $(, default $default:literal)?;
        )+}
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Debug, PartialEq)]
        $visibility struct $group {
            $($(#[doc = $doc])+ pub $field: $type,)+
        }

        impl $group {
            pub(in crate::settings) const KEYS: &[$crate::settings::declare::Key] = &[
                $(settings!(@key [$($name),+] [$($doc),+] $($default)?),)+
            ];

            pub(in crate::settings) fn read(
                properties: &$crate::settings::properties::Properties,
            ) -> $crate::Result<Self> {
                Ok(Self {
                    $($field: properties.get(
                        &settings!(@key [$($name),+] [$($doc),+] $($default)?)
                    )?,)+
                })
            }
        }
    };
    (@key [$($name:literal),+] [$($doc:literal),+] $($default:literal)?) => {
        $crate::settings::declare::Key {
            names: &[$($name),+],
            default: settings!(@option $($default)?),
            #[cfg(test)]
            description: concat!($($doc),+),
        }
    };
    (@option) => { None };
    (@option $default:literal) => { Some($default) };
}

/// Declares an enum whose variants are a key's possible values.
macro_rules! choices {
    (
        $(#[$attribute:meta])*
        $visibility:vis enum $name:ident { $($variant:ident = $text:literal,)+ }
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        $visibility enum $name {
            $($variant,)+
        }

        impl $crate::settings::value::Value for $name {
            fn parse(text: &str) -> Result<Self, String> {
                $(if $crate::settings::value::is_word(text, $text) {
                    return Ok(Self::$variant);
                })+
                Err(format!("'{text}' is not one of {}", [$($text),+].join(", ")))
            }
        }
    };
}
