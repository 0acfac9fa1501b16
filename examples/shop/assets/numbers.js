// Numbers as people type them. The browser's own number field reads "12,50" as 1250.

export class InputError extends Error {
  constructor(field, message) {
    super(message);
    this.field = field;
  }
}

// With a decimal point or a decimal comma, where spaces, apostrophes or the other mark may group the thousands.
const SPELLINGS = [/^(\d*|[1-9]\d{0,2}(?:[, '’]\d{3})+)(?:\.(\d*))?$/, /^(\d*|[1-9]\d{0,2}(?:[. '’]\d{3})+)(?:,(\d*))?$/];

// The field's number, or an error that says what to type.
export function numberIn(field, { name, min, max, decimals = 0, example, unit = "" }) {
  const typed = field.value.normalize("NFKC").trim();
  const text = unit && typed.endsWith(unit) ? typed.slice(0, -unit.length).trim() : typed;
  const matches = /\d/.test(text) ? SPELLINGS.map((spelling) => spelling.exec(text)).filter(Boolean) : [];
  const readings = new Set(matches.map(([, whole, fraction = ""]) => Number(`0${whole.replace(/\D/g, "")}.${fraction}`)));
  if (readings.size > 1) {
    throw new InputError(field, `${name}: “${text}” could be ${[...readings].join(" or ")}. Type it without a mark between thousands, such as ${example}.`);
  }
  const [number] = readings;
  if (number >= min && number <= max && Number(number.toFixed(decimals)) === number) return number;
  const kind = decimals ? `a number with at most ${decimals} decimals` : "a whole number";
  throw new InputError(field, `${name}: type ${kind}, from ${min} to ${max}, such as ${example}.`);
}
