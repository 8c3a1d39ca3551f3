from jaxsimp.cli import main

main()
