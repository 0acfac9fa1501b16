//! The form of sqlx's type for MySQL.

use sqlx::mysql::types::{MySqlTime, MySqlTimeSign};

use super::HasForm;

impl HasForm for MySqlTime {
    type Form = (bool, u32, u8, u8, u32);

    fn to_form(&self) -> Self::Form {
        let is_negative = self.sign() == MySqlTimeSign::Negative;
        (is_negative, self.hours(), self.minutes(), self.seconds(), self.microseconds())
    }

    fn of_form((is_negative, hours, minutes, seconds, microseconds): Self::Form) -> Option<Self> {
        let sign = if is_negative { MySqlTimeSign::Negative } else { MySqlTimeSign::Positive };
        Self::new(sign, hours, minutes, seconds, microseconds).ok()
    }
}
