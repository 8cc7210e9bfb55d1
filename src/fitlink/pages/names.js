// Demangled names, which run to hundreds of letters, cut down to what tells them apart.

const ANONYMOUS = "(anonymous namespace)::";
const NAME_TOKENS = /operator ?(?:\(\)|<=>|<<=?|>>=?|->\*?|[<>]=?)|->|[<>()]|\w+|./g;

const withoutAnonymous = (name) => name.replaceAll(ANONYMOUS, "");

// `void ns::Map<int>::add<long>(long) const` becomes `ns::Map<…>::add<…>`.
function outline(name) {
  let [text, depth] = ["", 0];
  for (const [token] of withoutAnonymous(name).matchAll(NAME_TOKENS)) {
    if (token === "<" || token === "(") text += depth++ ? "" : `${token}…`;
    else if (token === ">" || token === ")") text += --depth ? "" : token;
    else if (!depth) text += token;
  }
  if (depth) return name;
  text = text.replace(/\(…\)( const| volatile| &+)*(?=$|::| \(…\)$)/g, "");
  const hasReturnType = text.endsWith("<…>") && !/ (for|to) |operator /.test(text);
  return hasReturnType ? text.slice(text.lastIndexOf(" ") + 1) : text;
}

// The name as its declaration has it: `add`, for the example above.
const ownName = (name) => outline(name).replace(/(\[abi:\w+\]|<…>)+$/, "").split("::").at(-1);

// The namespaces and classes, outermost first. It runs for every item, so it stops at the parameters.
function scopesOf(name) {
  const scopes = [];
  if (!name.includes("::")) return scopes;
  const plain = name.replaceAll(ANONYMOUS, "{anonymous}::");
  let word = "";
  for (let i = 0, depth = 0; i < plain.length; i++) {
    const letter = plain[i];
    if (letter === "<") depth++;
    else if (letter === ">") depth--;
    else if (depth) continue;
    else if (letter === "(" || word === "operator") break;
    else if (letter === " ") [word, scopes.length] = ["", 0]; // That was the return type.
    else if (letter !== ":") word += letter;
    else if (word) {
      scopes.push(word);
      word = "";
    }
  }
  return scopes;
}

// A line may break after each scope.
const breakable = (name) => joined(name.split(/(?<=::)/), null).map((part) => part ?? element("wbr", ""));

const shortName = ({ name, symbol }) => (symbol ? outline(name) : name);

// Short names, except that those that would read alike stay whole.
function distinctNames(things) {
  const short = things.map(shortName);
  const isAlike = (name) => short.indexOf(name) !== short.lastIndexOf(name);
  return short.map((name, i) => (isAlike(name) ? withoutAnonymous(things[i].name) : name));
}
