"""The look of reports and of the catalogue."""

STYLE = """
:root { color-scheme: light dark; --page: #f5f6f9; --card: #fff; --ink: #1b2333; --soft: #59647a;
  --line: #e1e5ec; --accent: #2f6fde; --good: #0d7d68; --rough: #96650a; --unreliable: #c5283d }
@media screen and (prefers-color-scheme: dark) { :root { --page: #10141c; --card: #1a202c;
  --ink: #e6eaf2; --soft: #9aa5b8; --line: #2b3446; --accent: #78a6f5; --good: #45c7ad;
  --rough: #e5b24a; --unreliable: #f47a8a } }
* { box-sizing: border-box }
html { scroll-padding-top: 6rem }
body { margin: 0; background: var(--page); color: var(--ink); overflow-wrap: break-word;
  font: 15px/1.55 Inter, system-ui, sans-serif }
main, header > div, nav > div { max-width: 1100px; margin: 0 auto; padding: 0 24px }
main { padding-bottom: 3rem }
a { color: var(--accent) }
header { background: linear-gradient(115deg, #14213f, #1d3f83); color: #fff; padding: 2rem 0 }
header p { margin: 0; color: #c5d3f0; max-width: none }
header a { color: inherit }
h1 { font-size: 2.1rem; line-height: 1.2; letter-spacing: -.02em; margin: .25rem 0 .5rem }
h2 { font-size: 1.4rem; letter-spacing: -.01em; margin: 2.6rem 0 .3rem }
h3 { font-size: .95rem; margin: 0 0 .6rem }
p { margin: .4rem 0 .9rem; max-width: 52rem }
section > p, small, figcaption, .soft { color: var(--soft) }
.top { position: sticky; top: 0; z-index: 1 }
.warning { background: #c5283d; color: #fff; font-weight: 600; text-align: center; padding: .45rem }
nav { background: var(--card); border-bottom: 1px solid var(--line) }
nav > div { display: flex; gap: 1.6rem; overflow-x: auto; white-space: nowrap }
nav a { color: var(--soft); text-decoration: none; padding: .65rem 0; font-weight: 500 }
nav a:hover { color: var(--accent) }
.tiles, .pair, .cards { display: grid; gap: 14px; margin: 14px 0 }
.tiles { grid-template-columns: repeat(auto-fit, minmax(150px, 1fr)) }
.pair { grid-template-columns: repeat(auto-fit, minmax(min(420px, 100%), 1fr)) }
.cards { grid-template-columns: repeat(auto-fill, minmax(min(320px, 100%), 1fr)) }
.tile, .card, .module { background: var(--card); border: 1px solid var(--line); border-radius: 12px;
  padding: 16px 18px; min-width: 0 }
section > .card, .module { margin: 14px 0 }
.tile b { display: block; font-size: 1.6rem; line-height: 1.25; letter-spacing: -.02em }
.tile small { display: block; line-height: 1.35 }
header .tiles { margin: 1.4rem 0 0 }
header .tile { background: #ffffff14; border-color: #ffffff26 }
header small { color: #c5d3f0 }
.cards > .card { content-visibility: auto; contain-intrinsic-size: auto 400px; padding: 14px 16px }
.cards h3 small { font-weight: 400 }
.cards small { line-height: 1.4; display: block }
.cards h3 { margin: 0; display: flex; flex-wrap: wrap; gap: .2rem .5rem; align-items: center;
  justify-content: space-between; overflow-wrap: anywhere }
figure { margin: .6rem 0 0 }
figcaption { font-size: .78rem; margin-bottom: .25rem }
svg { display: block; max-width: 100%; height: auto }
.scroll { overflow-x: auto }
.scroll > svg { max-width: none; margin: 0 auto }
.graph label { display: block; color: var(--soft); font-size: .85rem; margin-bottom: .6rem }
.graph:not(:has(:checked)) .more { display: none }
.node { cursor: pointer }
.node path { pointer-events: none; stroke-width: 1.6 }
.node circle { stroke: var(--card); stroke-width: 2 }
.node:hover path { display: inline }
svg:has(.node:hover) .edges { opacity: .15 }
summary { cursor: pointer; font-weight: 600 }
summary .chip { margin-right: .35rem }
summary small { font-weight: 400; margin: 0 .6rem }
.card > div + details { margin-top: .8rem }
.module { padding: 9px 18px; margin: 8px 0 }
.module[open] { background: none; border-color: transparent; padding: 12px 0 0 }
table { border-collapse: collapse; width: 100%; font-size: .9rem }
th, td { text-align: left; vertical-align: top; padding: .42rem .9rem .42rem 0 }
th { color: var(--soft); font-size: .78rem; font-weight: 600 }
td { border-top: 1px solid var(--line) }
.n { text-align: right; font-variant-numeric: tabular-nums; white-space: nowrap }
.chip { font-size: .75rem; font-weight: 600; border-radius: 1rem; padding: .1rem .55rem;
  white-space: nowrap; background: color-mix(in srgb, currentColor 13%, transparent) }
.good { color: var(--good) } .rough { color: var(--rough) } .unreliable { color: var(--unreliable) }
progress { appearance: none; width: 64px; height: 8px; border: 0; border-radius: 4px;
  background: var(--line); overflow: hidden; float: left; margin: .45rem .5rem 0 0 }
::-webkit-progress-bar { background: var(--line) }
::-webkit-progress-value { background: var(--accent) }
::-moz-progress-bar { background: var(--accent) }
td:has(progress) { min-width: 8.6rem }
ul { margin: 0; padding-left: 1.1rem } li { margin-bottom: .45rem }
pre { background: var(--page); border-radius: 8px; padding: .7rem .9rem; white-space: pre-wrap;
  margin: .5rem 0 }
pre, code { overflow-wrap: anywhere; font-size: .85rem }
@media print { nav { display: none } .top { position: static } body { background: none }
  * { print-color-adjust: exact } .cards > .card { content-visibility: visible;
    break-inside: avoid }
  .scroll > svg { max-width: 100% } }
"""
